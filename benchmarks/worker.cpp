// The worker for all but the language models.
#include "serve.hpp"
#include "workloads.hpp"

int main(int argc, char** argv) { return benchmark::run_worker<benchmark::Workloads>(argc, argv); }
