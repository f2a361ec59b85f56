"""The page of `ferrule inspect --html`, used in headless Chromium."""

import html
import json
import re
import subprocess
import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench.catalog import MODELS
from tests.python.hostile_model import MARKUP, hostile_model

CHROMIUM = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
NO_NETWORK = ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
# Added to the end of the page: it searches, goes to the first match as a user would, and notes what is then shown.
VISIT = """<script>
const field = document.getElementById("search");
field.value = %s;
field.dispatchEvent(new Event("input"));
field.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
const all = [...document.querySelectorAll(".box")];
const places = all.map((box) => box.getBoundingClientRect());
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const picked = document.querySelector(".box.chosen");
document.body.dataset.seen = JSON.stringify({
  title: document.title,
  boxes: all.length,
  overlaps: places.filter((a, i) => places.slice(i + 1, i + 9).some((b) => overlap(a, b))).length,
  edges: document.querySelectorAll("#edges path").length,
  fills: new Set(all.map((box) => getComputedStyle(box).backgroundColor)).size,
  picked: picked.textContent,
  is_in_view: overlap(picked.getBoundingClientRect(), document.getElementById("viewport").getBoundingClientRect()),
  script: document.querySelector("#details pre").textContent,
  images: document.images.length,
  requests: performance.getEntriesByType("resource").length,
});
</script>"""


def visit(model, search, folder):
    page = folder / "page.html"
    subprocess.run([sys.executable, "-m", "ferrule", "inspect", model, "--html", page], check=True, capture_output=True)
    page.write_text(page.read_text().replace("</body>", VISIT % json.dumps(search) + "</body>"))
    command = [*CHROMIUM, *NO_NETWORK, f"--user-data-dir={folder}/profile", "--window-size=1500,900", "--dump-dom"]
    document = subprocess.run([*command, page.as_uri()], check=True, capture_output=True, text=True, timeout=300).stdout
    seen = json.loads(html.unescape(re.search('<body data-seen="(.*?)"', document)[1]))
    assert (seen["overlaps"], seen["images"], seen["requests"]) == (0, 0, 0)
    assert seen["is_in_view"]
    assert "def kernel_" in seen["script"]
    return seen


def test_a_real_model(tmp_path):
    seen = visit(MODELS["minilm-16"].path(), "softmax", tmp_path)
    assert seen["picked"].startswith("attention")
    assert seen["edges"] > seen["boxes"] > 30
    assert seen["fills"] > 5


def test_five_thousand_nodes(tmp_path):
    nodes = []
    for i in range(1667):
        nodes += [
            helper.make_node("MatMul", [f"x{i}", "w"], [f"p{i}"], f"layer{i}/product"),
            helper.make_node("Softmax", [f"p{i}"], [f"s{i}"], f"layer{i}/softmax"),
            helper.make_node("Add", [f"s{i}", f"x{i}"], [f"x{i + 1}"], f"layer{i}/sum"),
        ]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 8])] for name in ("x0", "x1667")]
    graph = helper.make_graph(nodes, "deep", *ports, [numpy_helper.from_array(np.eye(8, dtype=np.float32), "w")])
    onnx.save(helper.make_model(graph), tmp_path / "deep.onnx")
    seen = visit(tmp_path / "deep.onnx", "layer1500/product", tmp_path)
    assert seen["boxes"] > 3000
    assert "layer1500/product" in seen["picked"]


def test_names_stay_text(tmp_path):
    (tmp_path / "<b>.onnx").write_bytes(hostile_model())
    seen = visit(tmp_path / "<b>.onnx", "matmul", tmp_path)
    assert seen["title"] == "<b>.onnx - Ferrule"
    assert MARKUP in seen["picked"]
