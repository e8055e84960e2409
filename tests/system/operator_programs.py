"""The programs that the tests of --ops run both on the CPU and on a GPU."""


def job_with_a_bad_rank(work, python, device):
    """Returns the rank that `report` blames and its certainty, and where the first finding is."""
    source = f"""\
        import os, torch
        rank, store = int(os.environ["RANK"]), "file://{work.folder}/store"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=3)
        net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).{device}())
        optimiser = torch.optim.SGD(net.parameters(), 0.01)
        for step in range(3):
            scale = 0.0 if (rank, step) == (1, 1) else 1.0
            (net(torch.ones(4, 8).{device}()) * scale).square().sum().sqrt().backward()
            optimiser.step()
        torch.distributed.destroy_process_group()
    """
    job = 'for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 "$0" "$1" & done; wait'
    command = ["sh", "-c", job, *work.script(source, python)]
    report = work.run(command, "--ops", env={"GLOO_SOCKET_IFNAME": "lo"}).report
    first, blamed = report["findings"][report["incidents"][0]["first"]], report["nan_source"]
    return blamed["rank"], blamed["certain"], first["rank"], first["phase"], first["line"]
