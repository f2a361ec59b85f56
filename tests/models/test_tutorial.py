"""Follows docs/tutorial.md from top to bottom."""

from doc_pages import code_blocks, run_block

from bench.sources import EXPORT_REQUIREMENTS, pytorch_environment


def test_the_tutorial_runs(tmp_path):
    pytorch = pytorch_environment(*(each for each in EXPORT_REQUIREMENTS if each.startswith("onnxscript")))
    export, *later_steps = code_blocks("tutorial.md")
    run_block(*export, tmp_path, python=(pytorch, "-I"))
    for step in later_steps:
        print(run_block(*step, tmp_path))
    assert {path.name for path in tmp_path.glob("*.frl")} == {"model.frl", "quantised.frl"}
