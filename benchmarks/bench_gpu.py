"""Float64 tensors on a GPU, against `torch.linalg.lstsq`. Without a GPU, it only says so."""

from harness import print_row, race

import gramian as gr

SHAPES = [(100_000_000, 16), (5_000_000, 256)]


def compare(rows: int, columns: int, device: str, card: str) -> None:
    import torch

    torch.manual_seed(0)
    # The peer is given its column of ones, which Gramian takes for the intercept.
    X = torch.randn(rows, columns + 1, dtype=torch.float64, device=device)
    X[:, 0] = 1.0
    planted = 2 * torch.rand(columns + 1, dtype=torch.float64, device=device) - 1
    y = X @ planted + torch.randn(rows, dtype=torch.float64, device=device)
    # Independent columns are well conditioned, so the normal equations give the reference.
    truth = torch.linalg.solve(X.T @ X, X.T @ y).cpu().numpy()
    # Both answers come to the host, so each time includes waiting for the device.
    peers = {"torch.linalg.lstsq": lambda: torch.linalg.lstsq(X, y[:, None]).solution.cpu().numpy()}
    work = f"{rows / 1e6:g}M × {columns}, float64"
    try:
        found = race(work, lambda: gr.fit(X, y).coef, peers, truth, 10)
    except RuntimeError as error:  # the peer copies X, and cuSOLVER limits its size
        found, reason = race(work, lambda: gr.fit(X, y).coef, {}, truth, 10), str(error)[:80]
        print_row(
            work, f"{found.ours:.3g} s", "the peer failed", "", "3×", False, f"{card}; {reason}"
        )
    else:
        exact = race(work, lambda: gr.fit(X, y, exact=True).coef, {}, truth, 10)
        found.report(3, notes=f"{card}; {exact.ours:.3g} s with exact=True")


def main() -> None:
    try:
        import torch
    except ImportError:
        torch = None
    if torch is None or not torch.cuda.is_available():
        print_row("GPU arrays", "not run", "", "", "3×", True, "needs PyTorch and a CUDA device")
        return
    for rows, columns in SHAPES:
        compare(rows, columns, "cuda", torch.cuda.get_device_name())
        torch.cuda.empty_cache()
