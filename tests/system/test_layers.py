"""name_layers() and `run --layers` under PyTorch on the CPU, and the record of a placed NaN."""

import pytest
from conftest import execute, needs_pytorch
from package import COMMAND, MODEL, findings_in, placed, python, report_of, run

WITHOUT_RELU = "        net.blocks[1] = nn.Identity()\n"
STEP = "        net(x)['logits'].sum().backward()\n"


@needs_pytorch
@pytest.mark.parametrize("named_by", ["option", "call", "both"])
def test_a_nan_that_arises_outside_a_product_is_placed(tmp_path, named_by):
    call = "        import truegemm; truegemm.torch.name_layers(net, 'net')\n"
    done = python(
        MODEL + WITHOUT_RELU + call * (named_by != "option") + STEP * 2,
        *run(tmp_path, *["--layers"] * (named_by != "call")),
    )
    net = "Net" if named_by == "option" else "net"
    assert placed(done) == [
        f"truegemm: a NaN was born between {net}.blocks.1, the last clean layer, "
        f"and the output of {net}.blocks.2, the first bad one"
    ]
    assert findings_in(tmp_path, "layer")[:3] == [
        (f"{net}.head",),
        (f"{net}.head (backward)",),
        (f"{net}.blocks.0 (backward)",),
    ]
    forward, backward = (roles for (roles,) in findings_in(tmp_path, "roles")[:2])
    assert forward == {"A": "weight", "B": "activation", "D": "activation"}
    assert backward == {"D": "gradient"}  # It is that of the weight.
    assert "A is a weight, B is an activation, and D is an activation." in done.stderr


@needs_pytorch
def test_one_that_reaches_no_product_is_in_the_report(tmp_path):
    python(MODEL + "        nn.Sequential(net.head, Root())(x)", *run(tmp_path, "--layers"))
    report = report_of(tmp_path)
    assert (report["calls"], report["findings"]) == (1, [])
    (nan,) = report["layer_nans"]
    assert (nan["last_clean"], nan["first_bad"]) == ("Sequential.0", "Sequential.1")


PLACE = """
    import ctypes, os
    from truegemm._runtime import native
    place = ctypes.CDLL("libtruegemm.so.1").truegemm_place_nan
"""


def test_a_process_places_one_nan_and_it_outlasts_a_kill(tmp_path):
    source = f"""{PLACE}
    assert place(b"a", None) != 0
    if os.fork() == 0:
        assert place(None, b"<b>\\x1b") == place(b"later", b"on") == 0
        os.kill(os.getpid(), 9)
    os.wait()
    """
    done = python(source, *run(tmp_path))
    (line,) = placed(done)
    assert line.startswith("truegemm: a NaN came in with the input of <b>")
    assert done.stderr.count("a NaN came in") == 2
    assert "\x1b" not in done.stderr
    (nan,) = report_of(tmp_path)["layer_nans"]
    assert "last_clean" not in nan
    execute(COMMAND, "report", tmp_path, "--html", tmp_path / "page.html")
    assert "with the input of &#60;b&#62;" in (tmp_path / "page.html").read_text()


def test_a_job_gives_the_ranks_for_each_place_earliest_first(tmp_path):
    for rank, layer in [
        (2, 7),
        (0, 1),
        (3, 1),
        (1, 1),
        *((rank, rank + 10) for rank in range(4, 9)),
    ]:
        env = {"RANK": rank, "WORLD_SIZE": 9, "TRUEGEMM_RUN_ID": "job"}
        python(f"{PLACE}    place(b'h.{layer - 1}', b'h.{layer}')", *run(tmp_path), env=env)
    lines = execute(COMMAND, "report", tmp_path).stdout.splitlines()[-6:]
    assert lines[0].startswith("on rank 2, a NaN was born between h.6, ")
    assert lines[1].startswith("on ranks 0-1, 3, a NaN was born between h.0, ")
    assert lines[5] == "and later in 2 other places"


@needs_pytorch
def test_the_profile_has_a_row_for_each_layer_and_pass(tmp_path):
    python(MODEL + STEP, *run(tmp_path, "--layers"))
    assert {row["layer"] for row in report_of(tmp_path)["profile"]} == {
        f"Net.{layer}{direction}"
        for layer in ("blocks.0", "head")
        for direction in ("", " (backward)")
    }


@needs_pytorch
def test_one_that_arises_in_the_backward_pass_is_placed(tmp_path):
    source = (
        MODEL
        + WITHOUT_RELU
        + """
        nn.init.zeros_(net.blocks[0].bias), nn.init.eye_(net.blocks[0].weight)
        x = x.relu()
        net(x)["logits"].sum().backward()
        (x * torch.nan) @ x.T
        """
    )
    done = python(source, *run(tmp_path, "--layers"))
    assert placed(done) == [
        "truegemm: a NaN was born between Net.head (backward), the last clean layer, "
        "and the output of Net.blocks.2 (backward), the first bad one"
    ]
    assert findings_in(tmp_path, "layer") == [("Net.blocks.0 (backward)",), (None,)]


@needs_pytorch
def test_naming_changes_nothing_and_survives_what_programs_do(tmp_path):
    source = (
        MODEL
        + """
        import copy, pickle, zlib
        from torch.utils.checkpoint import checkpoint

        net.blocks[2] = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
        results = []
        for reentrant in (False, True):
            out = checkpoint(net.blocks, x.requires_grad_(), use_reentrant=reentrant)
            out.square().sum().backward()
        results += [p.grad for p in net.blocks.parameters()]
        with torch.inference_mode():
            results.append(net.eval()(x[None])["logits"])
        results.append(torch.func.vmap(torch.func.grad(lambda row: net.head(row).sum()))(x))
        results.append(torch.compile(net.head, backend="eager", fullgraph=True)(x))
        results.append(nn.Identity()(torch.tensor([torch.inf, -torch.inf])))
        results.append(copy.deepcopy(net).half()(x.half())["logits"])
        try:
            net(x[:, :5])
        except RuntimeError:
            (x * torch.nan) @ x.T
        print([zlib.crc32(each.detach().contiguous().numpy()) for each in results])
        print(b"truegemm" in pickle.dumps(net))
        """
    )
    done = python(source, *run(tmp_path, "--layers"))
    assert done.stdout == python(source).stdout
    assert placed(done) == []
    assert "no longer" not in done.stderr
    assert findings_in(tmp_path, "kind", "layer") == [("nan", None)]


@pytest.mark.parametrize("own", [False, True])
def test_the_option_leaves_a_python_as_it_was(tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text("print('its own')")
    source = "import sys; print(sys.path, 'torch' in sys.modules)"
    env = {"PYTHONPATH": tmp_path}
    done = python(source, *run(tmp_path / "out", "--layers"), env=env)
    assert done.stdout == python(source, env=env).stdout
    assert ("its own" in done.stdout) == own
    assert "sitecustomize" not in done.stderr


def test_a_torch_that_cannot_be_hooked_still_imports(tmp_path):
    (tmp_path / "torch.py").write_text("version = 'of 2017'")
    source = "import torch; print(torch.version)"
    done = python(source, *run(tmp_path / "out", "--layers"), env={"PYTHONPATH": tmp_path})
    assert done.stdout == "of 2017\n"
    assert "truegemm: layers go unnamed: AttributeError" in done.stderr
