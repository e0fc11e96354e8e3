"""Prints text/newer_characters.hpp, for clang-format to lay out. It needs tokenizers and unicodedata2."""

import unicodedata2 as ucd
from tokenizers import normalizers, pre_tokenizers

HEAD = """\
// The tokenizers library classifies characters by Unicode 8 for BERT, and normalises by Unicode 9. These are the
// characters on which a later version, up to {version}, differs. tools/newer_characters.py writes this file.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace samegrad::detail::unicode {{

/// `bounds` has the first of each range, and one past its last.
inline bool is_within(std::span<const std::int32_t> bounds, std::int32_t code) {{
  return code >= bounds[0] && (std::upper_bound(bounds.begin(), bounds.end(), code) - bounds.begin()) % 2 == 1;
}}
"""


def print_table(name: str, comment: str, codes: set[int]) -> None:
    bounds = sorted(codes ^ {code + 1 for code in codes})
    print(f"/// {comment}\ninline bool {name}(std::int32_t code) {{")
    print(f"static constexpr std::int32_t bounds[] = {{{', '.join(f'0x{bound:X}' for bound in bounds)}}};")
    print("return is_within(bounds, code);\n}\n")


def main() -> None:
    cleaner = normalizers.BertNormalizer(True, False, False, False)
    stripper = normalizers.BertNormalizer(False, False, True, False)
    splitter = pre_tokenizers.BertPreTokenizer()
    nfkd = normalizers.NFKD()
    unmarker = normalizers.StripAccents()
    newer, punctuation, accents, escaping, marks = set(), set(), set(), set(), set()
    for code in [*range(0x80, 0xD800), *range(0xE000, 0x20000), *range(0xE0000, 0xE0200)]:
        letter = chr(code)
        category = ucd.category(letter)
        splits = len(splitter.pre_tokenize_str(f"a{letter}a")) == 3
        is_stripped = not stripper.normalize_str(letter)
        if (category[0] == "P" and not splits) or (category == "Mn" and not is_stripped):
            newer.add(code)
        if category == "Cf" and cleaner.normalize_str(letter):
            newer.add(code)
        if splits and category[0] != "P":
            punctuation.add(code)
        if is_stripped and category != "Mn":
            accents.add(code)
        if (category[0] == "M") == bool(unmarker.normalize_str(letter)):
            marks.add(code)
        between_marks = f"a\u0345{letter}\u0334"
        if nfkd.normalize_str(between_marks) != ucd.normalize("NFKD", between_marks):
            escaping.add(code)
    print(HEAD.format(version=ucd.unidata_version))
    print_table("is_newer", "Punctuation, an accent or a format character that Unicode 8 did not have so.", newer)
    print_table("was_punctuation", "In Unicode 8, and no longer.", punctuation)
    print_table("was_accent", "Likewise.", accents)
    print_table("escapes_normalization", "It has a decomposition or a combining class only since Unicode 9.", escaping)
    print_table("changed_as_mark", "It has become a mark since Unicode 9, or ceased to be one.", marks)
    print("}  // namespace samegrad::detail::unicode")


if __name__ == "__main__":
    main()
