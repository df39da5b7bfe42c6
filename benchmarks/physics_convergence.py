"""Measure each residual's error on exact and incorrect solutions as the grid is refined.

Run from the repository's root: python -m benchmarks.physics_convergence
"""

from tests.physics.analytic import PROBLEMS, compute_rms

NODE_COUNTS = (250, 1000, 4000, 16000)


def main() -> None:
    print("Error estimated by the residual, in % of the field's standard deviation")
    print(
        f"{'nodes':20}"
        + "".join(f"{node_count:>10}" for node_count in NODE_COUNTS)
        + f"{'incorrect':>10}{'actual':>10}"
    )
    for name, build_problem in PROBLEMS.items():
        problems = [build_problem(node_count) for node_count in NODE_COUNTS]
        finest = problems[-1]
        row = [problem.compute_relative_error(problem.exact) for problem in problems]
        row += [
            finest.compute_relative_error(finest.incorrect),
            compute_rms(finest.incorrect - finest.exact) / finest.std,
        ]
        print(f"{name:20}" + "".join(f"{100 * value:10.3f}" for value in row))


if __name__ == "__main__":
    main()
