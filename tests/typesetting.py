"""Compile LaTeX in a plain article."""

import re
import shutil
import subprocess

import pytest


def assert_fits(body, directory):
    """Assert that `body` compiles in `directory` without an error or an overfull box."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with booktabs")
    preamble = r"\documentclass[11pt]{article}\usepackage{booktabs}\begin{document}\raggedright"
    (directory / "paper.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}\n", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    process = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-2000:]
    assert re.findall("Overfull.*|Float too large.*", process.stdout) == []
