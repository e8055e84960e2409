"""Unmodified PyTorch programs on a GPU."""

import pytest
from conftest import CAPABILITY, GPU_PYTHON, execute, needs_gpu

pytestmark = needs_gpu
on_hopper = pytest.mark.skipif("(9, 0)" not in CAPABILITY, reason="no Hopper GPU")


def script(work, source):
    return work.script(source, GPU_PYTHON)


def test_a_nan_is_reported_with_its_call_and_operand(work):
    # cuBLAS is column-major, so PyTorch passes x as B and w as A.
    run = work.run(
        script(
            work,
            """
            import torch
            import torch.nn.functional as F

            def random(*shape, dtype=torch.bfloat16):
                return torch.randn(*shape, device="cuda", dtype=dtype)

            def tamper(tensor):
                tensor = tensor.clone()
                tensor.view(-1)[5] = float("nan")
                return tensor

            x, w, bias = random(64, 128), random(256, 128), random(256)
            for _ in range(4):
                x @ w.T
            tamper(x) @ w.T                                              # 5
            F.linear(x, w, bias)
            F.linear(x, w, tamper(bias))                                 # 7
            x.float() @ tamper(w).float().T                              # 8
            torch.bmm(tamper(random(3, 32, 16)), random(3, 16, 8))       # 9
            torch.addmm(tamper(random(64, 256)), x, w.T)                 # 10
            (x.half() * 300) @ (w.half().T * 300)                        # 11
            mask = torch.full((64, 256), -float("inf"), device="cuda").triu().bfloat16()
            torch.addmm(mask, x, w.T)

            # The last call is still queued when the program ends.
            w = tamper(w)
            torch.cuda._sleep(2_000_000_000)
            x @ w.T                                                      # 13
        """,
        )
    )
    assert run.findings("call", "kind", "origin") == [
        (5, "nan", "B"),
        (7, "nan", "bias"),
        (8, "nan", "A"),
        (9, "nan", "B"),
        (10, "nan", "C"),
        (11, "inf", "overflow"),
        (13, "nan", "A"),
    ]
    assert run.findings("routine", "m", "n", "k")[:2] == [
        ("cublasGemmEx", 256, 64, 128),
        ("cublasLtMatmul", 256, 64, 128),
    ]
    assert run.report["calls"] == run.report["checked"] == 13
    assert "call 5 gave NaN, brought in by B" in run.stderr


def test_watching_changes_no_bit(work):
    command = script(
        work,
        """
        import hashlib
        import torch

        torch.use_deterministic_algorithms(True)
        torch.manual_seed(0)
        digest = hashlib.sha256()
        for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
            model = torch.nn.Sequential(
                torch.nn.Linear(256, 1001), torch.nn.GELU(), torch.nn.Linear(1001, 64, bias=False)
            ).to("cuda", dtype)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
            for _ in range(5):
                y = model(torch.randn(8, 512, 256, device="cuda", dtype=dtype))
                (y @ y.mT).square().mean().backward()
                optimizer.step()
            for tensor in (y, *model.parameters()):
                digest.update(tensor.detach().cpu().view(torch.uint8).numpy().tobytes())
        print(digest.hexdigest())
    """,
    )
    env = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    plain = execute(*command, env=env)
    watched = work.run(command, env=env)
    assert len(plain.stdout) == 65
    assert watched.stdout == plain.stdout
    assert watched.report["calls"] == watched.report["checked"] == 4 * 5 * 8
    assert watched.report["findings"] == []
    assert watched.report["routed_calls"] == 0


@on_hopper
def test_fast_takes_the_misaligned_calls(work):
    run = work.run(
        script(
            work,
            """
            import torch
            import torch.nn.functional as F

            def integers(*shape):
                return torch.randint(-2, 3, shape, device="cuda").bfloat16()

            def expect(got, exact):
                assert torch.equal(got, exact.bfloat16())

            x, w, bias = integers(2048, 1024), integers(5001, 1024), integers(5001)
            exact = x.double() @ w.double().T                       # 1
            y = integers(2048, 5001)
            expect(x @ w.T, exact)                                  # 2, routed
            expect(F.linear(x, w, bias), exact + bias)              # 3, routed
            expect(y @ w, y.double() @ w.double())                  # 4, routed; 5
            expect(y.T @ x, y.double().T @ x.double())              # 6, routed; 7
            x @ w[:1024].T                                          # 8

            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                captured = x @ w.T                                  # 9, routed
            graph.replay()
            expect(captured, exact)
            w[17, 3] = float("nan")
            graph.replay()
            x @ w.T                                                 # 10, routed
        """,
        ),
        "--fast",
    )
    assert (run.report["calls"], run.report["checked"], run.report["routed_calls"]) == (10, 10, 6)
    assert run.findings("call", "kind", "origin", "row") == [
        (9, "nan", "A", 17),
        (10, "nan", "A", 17),
    ]
    assert run.report["findings"][1]["library"].startswith("truegemm hopper")


@on_hopper
@pytest.mark.parametrize(("preferred", "routed"), [({}, 2), ({"TRUEGEMM_BACKEND": "hopper"}, 3)])
def test_the_rules_leave_an_aligned_call_that_adds_c(work, preferred, routed):
    source = """
        import torch

        def ones(*shape):
            return torch.ones(*shape, device="cuda", dtype=torch.bfloat16)

        x = ones(8192, 256)
        assert (x @ x.T == 256).all()                               # routed
        assert ((2 * ones(8192, 8192)).addmm_(x, x.T) == 258).all()
        assert ((2 * ones(8192, 8191)).addmm_(x, x[1:].T) == 258).all()  # routed
    """
    run = work.run(script(work, source), "--fast", env={"TRUEGEMM_TUNING": "off", **preferred})
    assert (run.report["checked"], run.report["routed_calls"]) == (3, routed)


@on_hopper
def test_fast_tries_both_kernels_on_real_calls(work):
    source = """
        import torch

        x = torch.ones(8192, 256, device="cuda", dtype=torch.bfloat16)
        for _ in range(21):
            assert (x @ x.T == 256).all()
    """
    run = work.run(script(work, source), "--fast")
    assert (run.report["checked"], run.report["routed_calls"]) == (21, 10)


def test_tuning_leaves_the_results_and_a_capture_alone(work, tmp_path):
    saved = tmp_path / "tuning.csv"
    run = work.run(
        script(
            work,
            """
            import torch

            def integers(*shape):
                return torch.randint(-2, 3, shape, device="cuda").bfloat16()

            x, w, c = integers(256, 64), integers(1000, 64), integers(256, 1000)
            exact = (x.cpu().long() @ w.cpu().long().T).cuda().float()
            assert torch.equal(c.clone().addmm_(x, w.T).float(), exact + c)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                captured = x[:8] @ w.T
            graph.replay()
            assert torch.equal(captured.float(), exact[:8])
        """,
        ),
        "--fast",
        env={"TRUEGEMM_TUNING": "tune", "TRUEGEMM_TUNING_FILE": saved},
    )
    assert (run.report["calls"], run.report["findings"]) == (2, [])
    assert [row.split(",")[4:7] for row in saved.read_text().splitlines()[1:]] == [
        ["1000", "256", "64"]
    ]
