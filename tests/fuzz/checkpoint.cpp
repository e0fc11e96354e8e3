// Restores a whole training run. A failure must change nothing, and whatever is accepted must be fit to save again.
#include "fuzz/fuzz.hpp"
#include "io/training_run.hpp"

void fuzz::read(const test::Folder& folder, std::string_view bytes) {
  namespace sg = samegrad;
  static test::training_run::Run<sg::Cpu> run;
  const auto bits = [&] {
    sg::io::save_checkpoint(folder / "state", run.parts);
    return test::read_file(folder / "state");
  };
  static std::string before = bits();
  const std::filesystem::path input = folder.write("input", bytes);
  sg::io::load_part(input, "step");  // most inputs end here, before the slow part
  try {
    sg::io::load_checkpoint(input, run.parts);
  } catch (const sg::Error&) {
    require(bits() == before);
    throw;
  }
  before = bits();
  try {
    sg::io::load_checkpoint(folder / "state", run.parts);
  } catch (const sg::Error&) {
    require(false);
  }
}
