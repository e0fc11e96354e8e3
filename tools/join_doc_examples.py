"""Joins the code blocks of Markdown pages into one C++ file, so that a compiler can check them.

Each page becomes a namespace with one function, in which every block opens a scope inside the last one. Includes, and
definitions that start in column 0, are lifted out of that function. A comment that opens with `<!-- cpp` is a block
that the reader does not see.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path

DEFINITION = re.compile(r"(template|struct|class|inline|int main)\b")
END_OF_DEFINITION = re.compile(r"(\S.*)?\};?\s*(//.*)?")


def blocks(page: Path, language: str) -> Iterator[list[tuple[str, str]]]:
    """Each block as its lines, and with each line the directive that tells a compiler where it came from."""
    closers = {f"```{language}": "```", f"<!-- {language}": "-->"}
    lines = enumerate(page.read_text(encoding="utf-8").splitlines(), 1)
    for _, opener in lines:
        if opener.strip() not in closers:
            continue
        block = []
        for number, line in lines:
            if line.strip() == closers[opener.strip()]:
                break
            block.append((f"#line {number} {json.dumps(str(page), ensure_ascii=False)}", line))
        yield block


def join(pages: list[Path], language: str) -> list[str]:
    includes: list[str] = []
    code: list[str] = []
    for index, page in enumerate(pages):
        definitions: list[str] = []
        statements: list[str] = []
        depth = 0
        for block in blocks(page, language):
            depth += 1
            statements.append("{")
            defining = False
            for origin, line in block:
                if line.startswith("#include"):
                    includes += [origin, line]
                elif defining or DEFINITION.match(line):
                    definitions += [origin, line]
                    defining = not END_OF_DEFINITION.fullmatch(line)
                else:
                    statements += [origin, line]
        code += [f"namespace page{index} {{", *definitions, "void run() {", *statements, "}" * (depth + 2)]
    return [*includes, "namespace sg = samegrad;", *code]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("language", help="the word after the opening fence, such as cpp")
    parser.add_argument("pages", nargs="+", type=Path)
    arguments = parser.parse_args()
    print("\n".join(join(arguments.pages, arguments.language)))
