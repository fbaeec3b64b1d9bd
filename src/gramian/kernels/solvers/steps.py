"""The loops of gradient descent, on the Gram and on rows. Vectors are padded to whole lanes.

A *trail* has a row for each of the step numbers in `marks`, filled as they are passed.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gramian.kernels.arithmetic.double_double import squared
from gramian.kernels.arithmetic.lanes import WIDTH, at, lane_sum, load, multiply_add, splat, store
from gramian.kernels.arithmetic.prefetch import prefetch
from gramian.kernels.compiler import kernel_with

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
_AHEAD = 8

POINT, VELOCITY, GRADIENT, AVERAGE, FREE = range(5)
"""The rows of a *walker*. `FREE` is 1 on the coordinates; after them `POINT` has -1 for y."""
STEP, MARKED, IN_BATCH, IN_EPOCH = range(4)
"""A *clock*: the steps taken, the marks passed, and the rows seen of this batch and this epoch."""


@kernel_with(work=lambda hessian, *others: hessian.size * (others[4][0] - others[5][STEP]))
def batch_steps(
    hessian: Floats,
    walker: Floats,
    anchor: Floats,
    goal: Floats,
    rule: tuple[float, float],
    stops: tuple[int, float, float],
    clock: Indices,
    marks: Indices,
    trail: Floats,
) -> None:
    """Step from `anchor`, whose gradient the walker holds; its point is the way come since.

    `goal` holds the way from the anchor to the minimum, and a weight for each coordinate. `stops`
    are the last step, and the squared distances from the goal under and over which to stop.
    """
    (rate, momentum), (last, near, far), (size, width) = rule, stops, hessian.shape
    point, velocity = at(walker, POINT * width), at(walker, VELOCITY * width)
    while clock[STEP] < last:
        for j in range(size):
            gradient = splat(0.0)
            for r in range(0, width, WIDTH):
                gradient = multiply_add(load(at(hessian, j * width), r), load(point, r), gradient)
            velocity[j] = momentum * velocity[j] - rate * (walker[GRADIENT, j] + lane_sum(gradient))
        distance = 0.0
        for j in range(size):
            point[j] += velocity[j]
            distance += squared((point[j] - goal[0, j]) * goal[1, j])
        clock[STEP] += 1
        if clock[STEP] == marks[clock[MARKED]]:
            for j in range(size):
                trail[clock[MARKED], j] = anchor[j] + point[j]
            clock[MARKED] += 1
        if not near < distance < far:
            return


@kernel_with(work=lambda rows, order, *_: 3 * len(order) * rows.shape[1])
def row_steps(
    rows: Floats,
    order: Indices,
    walker: Floats,
    rule: tuple[float, float, float],
    sizes: tuple[int, int],
    stops: tuple[int, float],
    clock: Indices,
    marks: Indices,
    trail: Floats,
) -> bool:
    """Visit rows in `order`, and say whether every squared residual stayed under its stop.

    With an infinite patience this is the textbook update. With a finite one the rate decays, no
    row may step past its own solution, and the average favours the later points.
    """
    (first_rate, momentum, patience), (batch, epoch), (last, far) = rule, sizes, stops
    width, tuned = rows.shape[1], patience < math.inf
    point, velocity = at(walker, POINT * width), at(walker, VELOCITY * width)
    gradient, average = at(walker, GRADIENT * width), at(walker, AVERAGE * width)
    free, zero = at(walker, FREE * width), splat(0.0)
    step, in_batch, in_epoch = clock[STEP], clock[IN_BATCH], clock[IN_EPOCH]
    rate, stable = first_rate / math.sqrt(1 + step / patience), True
    for place, number in enumerate(order):
        prefetch(at(rows, order[min(place + _AHEAD, len(order) - 1)] * width), width)
        row = at(rows, number * width)
        errors = lengths = zero
        for r in range(0, width, WIDTH):
            errors = multiply_add(load(row, r), load(point, r), errors)
            lengths = multiply_add(load(row, r) * load(free, r), load(row, r), lengths)
        error, reach = lane_sum(errors), rate * lane_sum(lengths) / (1 - momentum)
        stable = error * error < far
        if step >= last or not stable:
            break
        if tuned and reach > batch:
            error *= batch / reach
        in_batch, in_epoch = in_batch + 1, in_epoch + 1
        if in_batch < batch and in_epoch < epoch:
            for r in range(0, width, WIDTH):
                store(gradient, r, multiply_add(splat(error), load(row, r), load(gradient, r)))
            continue
        step += 1
        # An epoch's short last batch would otherwise count for as much as a full one.
        by, share = splat(-rate / (batch if tuned else in_batch)), splat(4 / (step + 3))
        for r in range(0, width, WIDTH):
            total = multiply_add(splat(error), load(row, r), load(gradient, r))
            move = multiply_add(total, by * load(free, r), splat(momentum) * load(velocity, r))
            moved, mean = load(point, r) + move, load(average, r)
            store(gradient, r, zero)
            store(velocity, r, move)
            store(point, r, moved)
            store(average, r, multiply_add(share, moved - mean, mean) if tuned else moved)
        in_batch, in_epoch = 0, in_epoch if in_epoch < epoch else 0
        rate = first_rate / math.sqrt(1 + step / patience)
        if step == marks[clock[MARKED]]:
            for j in range(trail.shape[1]):
                trail[clock[MARKED], j] = average[j]
            clock[MARKED] += 1
    clock[STEP], clock[IN_BATCH], clock[IN_EPOCH] = step, in_batch, in_epoch
    return stable
