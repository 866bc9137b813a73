"""Fits a model that takes no gradients, on pixels from the same windows as a network would get."""

import math

import numpy as np

from dossel.cube.codes import NO_IMAGE, UNLABELLED
from dossel.models.registry import Fitted
from dossel.training.loop import Recipe
from dossel.training.task import Feed, Task


def fit_to_pixels(model: Fitted, recipe: Recipe, task: Task, feed: Feed, pixels: int) -> None:
    rng, each = np.random.default_rng(recipe.seed), math.ceil(pixels / recipe.steps)
    values, labels = [], []
    for batch in feed.training(0):
        inputs, targets = (tensor.cpu().numpy() for tensor in task.inputs(batch, None))
        labelled = np.flatnonzero(~np.isin(targets, [NO_IMAGE, UNLABELLED]))
        chosen = rng.choice(labelled, min(each, len(labelled)), replace=False)
        windows, rows, columns = np.unravel_index(chosen, targets.shape)
        values.append(inputs[windows, :, rows, columns])
        labels.append(targets[windows, rows, columns])
    model.fit(np.concatenate(values), np.concatenate(labels), recipe.seed)
