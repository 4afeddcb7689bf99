"""Take the feedback policy from a solution and run it in closed loop."""

from pathlib import Path

from matplotlib import pyplot

from bsde_rl import solve
from bsde_rl.analysis.control import closed_loop, feedback
from bsde_rl.equations import LinearQuadratic

equation = LinearQuadratic(dim=10)
solution = solve(equation)
print("drift at the start:", feedback(solution, 0.0, equation.x0[None])[0, :3].numpy().round(2))
loop = closed_loop(solution)
print(loop)

figure, axes = pyplot.subplots(figsize=(6.5, 3.3), layout="constrained")
for states, colour, label in ((loop.uncontrolled_states, "C1", "no control"), (loop.states, "C0", "policy")):
    axes.plot(loop.times, states.square().sum(-1), color=colour, linewidth=0.8)[0].set_label(label)
axes.set(xlabel="t", ylabel="squared distance from 0", title="The same noise, with and without the policy")
axes.legend(frameon=False)
Path("outputs").mkdir(exist_ok=True)
figure.savefig("outputs/closed_loop.png", dpi=100)
