"""The manual's table of operators against the quantiser and the C compiler."""

import re
from pathlib import Path

from firmware_gen.net.float_subgraphs import FLOAT_FUNCTIONS
from firmware_gen.net.lowering import SUPPORTED_OPERATORS
from quantize.lowering.operators import OPERATORS

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "operators.md"


def read_column(index):
    rows = [line.split("|")[1:] for line in PAGE.read_text().splitlines() if line.startswith("|")]
    return {name for row in rows[2:] for name in re.findall(r"`(\w+)`", row[index])}


def test_the_table_lists_the_quantizer_operators():
    assert read_column(1) == set(OPERATORS)


def test_the_table_lists_the_compiler_operators():
    assert read_column(2) == {*SUPPORTED_OPERATORS, *FLOAT_FUNCTIONS, "DEQUANTIZE"}
