"""`volterra info`."""


def info() -> None:
    """Say which backends run on this machine, and why the others do not."""
    import torch

    from volterra.backends import BACKENDS, choose
    from volterra.geometry import Geometry
    from volterra.terms import term_count
    from volterra_bench import machine

    devices = [
        torch.device("cpu"),
        *(torch.device("cuda", index) for index in range(torch.cuda.device_count())),
    ]
    print(", ".join(f"{name} {version}" for name, version in machine.describe_versions(devices[-1]).items()))
    geometry = Geometry((3, 3), (1, 1), (1, 1), (1, 1), 1)
    for device in devices:
        input = torch.empty(1, 3, 32, 32, device=device)
        weight = torch.empty(160, 3, term_count(geometry.taps), device=device)
        print(f"\n{device}: {machine.describe_hardware(device).label}")
        for name, backend in BACKENDS.items():
            reasons = backend.refusals(input, weight, geometry)
            print(f"  {name:9}", f"cannot run: {'; '.join(reasons)}" if reasons else "runs")
        print(f"  {'auto':9} chooses {choose('auto', input, weight, geometry).name} for the paper's layer")
    if len(devices) == 1:
        cause = "torch sees no CUDA device" if torch.version.cuda else "this build of torch has no CUDA"
        print(f"\nNo GPU: {cause}.")
