#include <cstdint>
#include <numeric>
#include <string>

#include "io/folder.hpp"
#include "samegrad/io.hpp"
#include "support/tensors.hpp"

namespace npy_test {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
using test::check_equal;
using test::fixture_file;

test::Array counting(double first) {
  test::Array array{{2, 3, 4}, std::vector<double>(24)};
  std::iota(array.values.begin(), array.values.end(), first);
  return array;
}

template <class T = double>
sg::Tensor<T> load_bytes(const std::string& bytes) {
  return sg::io::load_npy<T>(test::Folder().write("bad.npy", bytes));
}

template <class T = double>
sg::Tensor<T> load_header(const std::string& header, const std::string& data = "") {
  return load_bytes<T>("\x93NUMPY\x01\0"s + static_cast<char>(header.size()) + '\0' + header + data);
}

std::string header_of(const std::string& descr, const std::string& shape) {
  return "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + ", }\n";
}

TEST_CASE("load_npy reads NumPy's files in every order, endianness and version") {
  check_equal(sg::io::load_npy<float>(fixture_file("plain.npy")), counting(0));
  check_equal(sg::io::load_npy<sg::bf16>(fixture_file("plain.npy")), counting(0));
  check_equal(sg::io::load_npy<double>(fixture_file("fortran-big-endian.npy")), counting(0));
  check_equal(sg::io::load_npy<float>(fixture_file("fortran-big-endian.npy")), counting(0));
  check_equal(sg::io::load_npy<std::int64_t>(fixture_file("version-3.npy")), counting(-12));
  check_equal(sg::io::load_npy<std::int32_t>(fixture_file("scalar.npy")), test::Array{{}, {-7}});
  check_equal(sg::io::load_npy<bool>(fixture_file("bool.npy")), {1, 0, 1});
  check_equal(load_header(R"({"shape":(2L,),"fortran_order":False,"descr":"u1"})", "\1\2"), {1, 2});
  CHECK(load_header(header_of("'<f4'", "(0, 3)")).shape() == sg::Shape{0, 3});
}

TEST_CASE("save_npy writes the bytes that NumPy does") {
  const test::Folder folder;
  const auto check_same = [&](const char* name) {
    CHECK(test::read_file(folder / "out") == test::read_file(fixture_file(name)));
  };
  sg::io::save_npy(folder / "out", test::scattered(test::make<float>(counting(0))));
  check_same("plain.npy");
  sg::io::save_npy(folder / "out", test::make<double>(counting(1)) - 1, {.fortran_order = true, .big_endian = true});
  check_same("fortran-big-endian.npy");
  sg::io::save_npy(folder / "out", test::make<std::int64_t>({}, {-7}));
  check_same("scalar.npy");
  sg::io::save_npy(folder / "out", test::make<bool>({3}, {1, 0, 1}));
  check_same("bool.npy");
}

TEST_CASE("an array longer than one read survives conversion") {
  const test::Folder folder;
  const auto values = sg::arange<double>(140'000);
  sg::io::save_npy(folder / "表.npy", values, {.big_endian = true});
  check_equal(sg::io::load_npy<float>(folder / "表.npy"), values);
}

TEST_CASE("load_npy never changes an integer") {
  CHECK_ERROR(sg::io::load_npy<std::uint8_t>(fixture_file("scalar.npy")), "scalar.npy", "-7", "uint8");
  CHECK_ERROR(sg::io::load_npy<bool>(fixture_file("scalar.npy")), "-7", "bool");
  CHECK_ERROR(sg::io::load_npy<std::int64_t>(fixture_file("plain.npy")), "holds float", "int64");
  CHECK_ERROR(load_header<float>(header_of("'<i4'", "()"), "\1\0\0\1"s), "16777217", "float");
  CHECK_ERROR(load_header(header_of("'>i8'", "()"), "\x7f" + std::string(7, '\xff')), "9223372036854775807");
  check_equal(sg::io::load_npy<double>(fixture_file("scalar.npy")), {-7});
}

TEST_CASE("load_npy refuses damaged, absurd and foreign files") {
  const std::string good = test::read_file(fixture_file("scalar.npy"));
  for (std::size_t length = 0; length < good.size(); ++length) {
    CHECK_ERROR(load_bytes(good.substr(0, length)), "io::load_npy", "bad.npy");
  }
  CHECK_ERROR(load_bytes(good + good), "136 bytes after");
  CHECK_ERROR(load_bytes("\x93NUMPY\x04\0\0\0"s), "version is 4.0");
  CHECK_ERROR(load_bytes("\x93NUMPY\x02\0\xff\xff\xff\xff"s), "4294967295", "limit is 10000");
  CHECK_ERROR(load_bytes("PK\3\4 arr_0.npy"), ".npz");
  CHECK_ERROR(sg::io::load_npy<float>(fixture_file("dtypes.safetensors")), "safetensors file");
  CHECK_ERROR(load_header(header_of("'<f8'", "(1000000000000000,)")), "truncated");
  CHECK_ERROR(load_header(header_of("'<f8'", "(4294967296, 4294967296)")), "too many elements");
  CHECK_ERROR(load_header(header_of("'<f8'", "(-1,)")), "malformed", "-1");
  CHECK_ERROR(load_header(header_of("'<f8'", "(1 1)")), "malformed");
  CHECK_ERROR(load_header(header_of("'|O'", "()")), "pickled");
  CHECK_ERROR(load_header(header_of("[('x', '<f4')]", "()")), "structured");
  CHECK_ERROR(load_header(header_of("'<c8'", "()")), "unsupported dtype", "<c8");
  CHECK_ERROR(load_header(header_of("'<'", "()")), "unsupported dtype");
  CHECK_ERROR(load_header("{'descr': '<f4', 'shape': ()}"), "fortran_order");
  CHECK_ERROR(load_header("{'shape': (), 'shape': (1,)}"), "twice");
}

}  // namespace npy_test
