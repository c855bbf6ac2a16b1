import matplotlib.pyplot as plt
import pytest
import torch

from course_lib.training import Ablation, run_ablation
from tests.training.toy import DATA, RECIPE, Toy

SCORES = {
    "AP": {"plain": [0.3, 0.1, 0.5], "with a pyramid": [0.6, 0.6, 0.9]},
    "AP small": {"plain": [0.0, 0.1, 0.2], "with a pyramid": [0.4, 0.5, 0.3]},
}


def test_variants_share_a_seeds_batches_and_seeds_do_not():
    models = {}

    def build(seed, factor=1):
        models[seed, factor] = model = Toy()
        model.tag = 10 * factor + seed
        return model

    def measure(model):
        return {"tag": model.tag, "steps": len(model.batches)}

    variants = {"plain": {}, "doubled": {"factor": 2}}
    result = run_ablation(build, variants, DATA, measure, recipe=RECIPE, steps=2, device="cpu")
    assert result.scores == {
        "tag": {"plain": [10, 11, 12], "doubled": [20, 21, 22]},
        "steps": {"plain": [2, 2, 2], "doubled": [2, 2, 2]},
    }
    seen = {run: torch.cat([b.images for b in model.batches]) for run, model in models.items()}
    assert all(torch.equal(seen[seed, 1], seen[seed, 2]) for seed in range(3))
    assert not torch.equal(seen[0, 1], seen[1, 1])


@pytest.mark.parametrize(("variants", "seeds"), [({}, (0,)), ({"plain": {}}, ())])
def test_an_ablation_of_nothing_is_refused(variants, seeds):
    with pytest.raises(ValueError, match="at least one"):
        run_ablation(Toy, variants, DATA, dict, seeds=seeds)


def test_the_table_has_each_mean_and_range():
    assert str(Ablation(SCORES)).splitlines() == [
        "mean (least to most)   AP                    AP small",
        "plain                  0.30 (0.10 to 0.50)   0.10 (0.00 to 0.20)",
        "with a pyramid         0.70 (0.60 to 0.90)   0.40 (0.30 to 0.50)",
    ]


def test_the_figure_has_every_run_beside_its_name():
    figure = Ablation(SCORES).plot()
    plt.close(figure)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(SCORES["AP"])
    for ax, (measure, variants) in zip(figure.axes, SCORES.items(), strict=True):
        assert ax.get_title() == measure
        for row, (dots, values) in enumerate(zip(ax.lines, variants.values(), strict=True)):
            assert list(dots.get_xdata()) == values
            assert {round(y) for y in dots.get_ydata()} == {row}
    assert [bar.get_width() for bar in figure.axes[0].patches] == pytest.approx([0.3, 0.7])
