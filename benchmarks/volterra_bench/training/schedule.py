"""The paper's table 2, stretched or compressed to any number of steps."""

from volterra_reports.records.training import Recipe

PAPER_EPOCHS = 220
# Counted from 1, as in the table. At 200 only the weight decay changes.
RATE_CUT_EPOCHS = (60, 120, 160)
RATE_DIVISOR = 5
FIRST_EPOCH_WITHOUT_DECAY = 200


def rate_and_decay(recipe: Recipe, step: int, steps_per_epoch: int) -> tuple[float, float]:
    """The learning rate and weight decay of a step, counted from 0 over the whole run."""
    paper_epoch = step * PAPER_EPOCHS // (recipe.epochs * steps_per_epoch) + 1
    cuts = sum(paper_epoch >= epoch for epoch in RATE_CUT_EPOCHS)
    decay = recipe.weight_decay if paper_epoch < FIRST_EPOCH_WITHOUT_DECAY else 0.0
    return recipe.learning_rate / RATE_DIVISOR**cuts, decay
