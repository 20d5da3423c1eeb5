"""The Triton kernels that score features against classes, and differentiate that.

Rows are ordered by level, then by sample. A tile is some samples by some classes, and goes through
the levels in turn, summing DF as it does. Offsets beyond a tile are 64-bit. The width d is no
constant, or the inner loop would be unrolled until registers spill.
"""

import triton
import triton.language as tl

from .triton_features import measure, store_scaled
from .triton_finish import LOWEST
from .triton_product import multiply_tile

BLOCK_CLASSES = 128  # scores are kept in blocks [rows, BLOCK_CLASSES]
BLOCK = tl.constexpr(BLOCK_CLASSES)
# Half-precision products keep cosines as 16-bit fixed point, with room for rounding past 1.
FIXED_ONE = tl.constexpr(32000.0)
# Added to a float32, this leaves the nearest integer in its low bits. A GPU's own conversions
# would queue with the exponentials for one slow unit.
ROUNDER, ROUNDER_BITS = tl.constexpr(12582912.0), tl.constexpr(0x4B400000)


@triton.jit(do_not_specialize=["samples", "levels", "classes"])
def prepare_kernel(
    features: tl.tensor,
    center: tl.tensor,
    class_weight: tl.tensor,
    units: tl.tensor,
    dw: tl.tensor,
    unit_weights: tl.tensor,
    inverse_norms: tl.tensor,
    samples: tl.tensor,
    levels: tl.tensor,
    classes: tl.tensor,
    d: tl.tensor,
    OWN_CENTERS: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The first programs scale features to length 1 and weigh them; the rest measure the class
    weights, and cast them at length 1 unless `unit_weights` is None."""
    program = tl.program_id(0).to(tl.int64)
    count = tl.cast(samples, tl.int64) * levels
    if program * ROWS < count:
        row = program * ROWS + tl.arange(0, ROWS)[:, None]
        exists, sample = row < count, row % samples
        feature = features + (sample * levels + row // samples) * d
        if center is not None:
            centers = center + sample * (d if OWN_CENTERS else 0)
            inverse, _, weight = measure(feature, centers, exists, d, WIDTH)
            tl.store(dw + row, weight, exists)
        else:
            inverse, _, weight = measure(feature, None, exists, d, WIDTH)
        store_scaled(units + row * d, feature, inverse, exists, d, WIDTH)
    else:
        label = (program - tl.cdiv(count, ROWS)) * ROWS + tl.arange(0, ROWS)[:, None]
        known, vector = label < classes, class_weight + label * d
        factor, _, _unused = measure(vector, None, known, d, WIDTH)
        tl.store(inverse_norms + label, factor, known)
        if unit_weights is not None:
            store_scaled(unit_weights + label * d, vector, factor, known, d, WIDTH)


@triton.jit
def _cosines(
    units: tl.tensor,
    exists: tl.tensor,
    weights: tl.tensor,
    inverse_norms: tl.tensor,
    label: tl.tensor,
    known: tl.tensor,
    d: tl.tensor,
    PRECISION: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Rows [S, 1] against classes [1, C]. Float32 weights are the caller's, of any length."""
    products = multiply_tile(units, exists, 1, weights + label * d, known, 1, d, PRECISION, DEPTH)
    if weights.dtype.element_ty == tl.float32:
        products *= tl.load(inverse_norms + label, known, other=0.0)
    return products


@triton.jit
def _store_cosines(at: tl.tensor, cosines: tl.tensor, mask: tl.tensor) -> None:
    if at.dtype.element_ty == tl.int16:
        # A NaN is lost here, but has reached the row's log-sum-exp.
        bits = (cosines * FIXED_ONE + ROUNDER).to(tl.int32, bitcast=True)
        tl.store(at, bits.to(tl.int16), mask)
    else:
        tl.store(at, cosines, mask)


@triton.jit
def _load_cosines(at: tl.tensor, mask: tl.tensor, known: tl.tensor) -> tl.tensor:
    """Past the last class they may be any finite value. Masking those would narrow the loads."""
    cosines = tl.load(at, mask, other=0)
    if at.dtype.element_ty == tl.int16:
        bits = cosines.to(tl.int32) + ROUNDER_BITS
        cosines = (bits.to(tl.float32, bitcast=True) - ROUNDER) * (1 / FIXED_ONE)
    else:
        cosines = tl.where(known, cosines, 0.0)
    return cosines


@triton.jit
def _kept_tile(
    free: tl.tensor,
    spare: tl.tensor,
    first_class: tl.tensor,
    free_blocks: tl.tensor,
    free_step: tl.tensor,
    rows: tl.tensor,
) -> tl.tensor:
    """Where a tile's first row is kept, as ops/kept_scores.py lays blocks out."""
    block, within = first_class // BLOCK, tl.multiple_of(first_class % BLOCK, 16)
    # Through an `if`, the compiler would lose sight of the alignment, and move one value at a time.
    in_spare = spare + (block - free_blocks) * rows * BLOCK
    return tl.where(block < free_blocks, free + block * free_step, in_spare) + within


@triton.jit
def _loss_weights(loss_weight: tl.tensor, label: tl.tensor, known: tl.tensor) -> tl.tensor:
    weights = 1.0
    if loss_weight is not None:
        weights = tl.load(loss_weight + label, known, other=0.0)
    return weights


@triton.jit
def _load_summary(at: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Where the mask is false, that of no classes."""
    return (
        tl.load(at, mask, other=0.0),
        tl.load(at + 1, mask, other=LOWEST),
        tl.load(at + 2, mask, other=0.0),
        tl.load(at + 3, mask, other=0.0),
        tl.load(at + 4, mask, other=0.0),
    )


@triton.jit
def _store_summary(at: tl.tensor, summary: tl.tuple, mask: tl.tensor) -> None:
    for field in tl.static_range(5):
        tl.store(at + field, summary[field], mask)


@triton.jit
def _summarize(
    summary: tl.tuple,
    scores: tl.tensor,
    scale: tl.tensor,
    is_target: tl.tensor,
    known: tl.tensor,
    class_weights: tl.tensor,
    MOMENT: tl.constexpr,
) -> tl.tuple:
    """Adds a tile to its rows' summaries. Without smoothing, `class_weights` is None."""
    target, peak, mass, moment, total = summary
    is_other = known & ~is_target
    if class_weights is not None:
        total += tl.sum(tl.where(is_other, scores, 0.0) * class_weights, 1)
    target += tl.sum(tl.where(is_target, scores, 0.0), 1)
    logits = tl.where(is_other, scores * scale, -float("inf"))
    top = tl.maximum(peak, tl.max(logits, 1))
    terms, shrink = tl.exp(logits - top[:, None]), tl.exp(peak - top)
    if MOMENT:
        moment = moment * shrink + tl.sum(terms * scores, 1)
    return target, top, mass * shrink + tl.sum(terms, 1), moment, total


@triton.jit
def _own_class(
    labels: tl.tensor, exists: tl.tensor, first_class: tl.tensor, count: tl.tensor
) -> tl.tensor:
    """Each sample's class among `count` from `first_class`, or −1."""
    own = tl.load(labels, exists, other=-1) - first_class
    return tl.where(exists & (own >= 0) & (own < count), own, -1).to(tl.int32)


@triton.jit
def _scales(terms: tl.tensor, shared: tl.tensor, sample: tl.tensor, exists: tl.tensor) -> tl.tensor:
    scale = tl.zeros(sample.shape, tl.float32) + shared
    if terms is not None:
        scale = tl.load(terms + sample * 4, exists, other=0.0)
    return scale


@triton.jit(
    do_not_specialize=["samples", "levels", "classes", "part_tiles", "free_blocks", "kept_blocks"]
)
def score_kernel(
    units: tl.tensor,
    dw: tl.tensor,
    weights: tl.tensor,
    inverse_norms: tl.tensor,
    labels: tl.tensor,
    terms: tl.tensor,
    loss_weight: tl.tensor,
    free: tl.tensor,
    spare: tl.tensor,
    summaries: tl.tensor,
    samples: tl.tensor,
    levels: tl.tensor,
    classes: tl.tensor,
    part_tiles: tl.tensor,
    free_blocks: tl.tensor,
    kept_blocks: tl.tensor,
    free_step: tl.tensor,
    shared_scale: tl.tensor,
    d: tl.tensor,
    SMOOTHS: tl.constexpr,
    PRECISION: tl.constexpr,
    SAMPLES: tl.constexpr,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A tile of samples' summaries for a part of the classes, whose scores it keeps if it can."""
    # Programs that share classes are neighbours, so that the weights come from memory once.
    program = tl.program_id(0).to(tl.int64)
    part = program // tl.cdiv(samples, SAMPLES)
    sample = program % tl.cdiv(samples, SAMPLES) * SAMPLES + tl.arange(0, SAMPLES)
    exists, rows = sample < samples, tl.cast(samples, tl.int64) * levels
    begin = part * part_tiles * CLASSES
    length = tl.minimum(part_tiles * CLASSES, classes - begin).to(tl.int32)
    own = _own_class(labels + sample, exists, begin, length)[:, None]
    scale = _scales(terms, shared_scale, sample, exists)[:, None]
    summaries += (part * samples + sample) * (levels + (dw is not None)) * 5
    i, there = tl.arange(0, CLASSES)[None, :], exists[:, None]
    learns_scale: tl.constexpr = terms is not None

    # The last row, which is DF or the only one, is summed in registers. There may be any number of
    # rows before it, so those are summed in memory.
    zeros = tl.zeros((SAMPLES,), tl.float32)
    last = (zeros, zeros + LOWEST, zeros, zeros, zeros)
    for done in range(0, length, CLASSES):
        first = tl.multiple_of(begin + done, CLASSES)
        known, keeps = i < length - done, first // BLOCK < kept_blocks
        kept = _kept_tile(free, spare, first, free_blocks, free_step, rows)
        label, is_target = first + i, own - done == i
        smoothed = _loss_weights(loss_weight, label, known) if SMOOTHS else None
        scores = tl.zeros((SAMPLES, CLASSES), tl.float32)
        for level in range(1 if dw is None else levels):
            row = (level * tl.cast(samples, tl.int64) + sample)[:, None]
            cosines = _cosines(
                units + row * d, there, weights, inverse_norms, label, known, d, PRECISION, DEPTH
            )
            if keeps:
                _store_cosines(kept + row * BLOCK + i, cosines, there)
            if dw is None:
                scores = cosines
            else:
                scores += tl.load(dw + row, there, other=0.0) * cosines
                summary = _load_summary(
                    summaries + level * 5, sample < tl.where(done > 0, samples, 0)
                )
                summary = _summarize(
                    summary, cosines, scale, is_target, known, smoothed, learns_scale
                )
                tl.debug_barrier()  # several threads read each value, and one writes it
                _store_summary(summaries + level * 5, summary, exists)
        last = _summarize(last, scores, scale, is_target, known, smoothed, learns_scale)
        if dw is not None:
            tl.debug_barrier()  # the next tile reads those summaries
    _store_summary(summaries + (0 if dw is None else levels * 5), last, exists)


@triton.jit(do_not_specialize=["samples", "rows_each", "upstream_step"])
def unit_kernel(
    slopes: tl.tensor,
    upstream: tl.tensor,
    terms: tl.tensor,
    heaviest: tl.tensor,
    unit: tl.tensor,
    samples: tl.tensor,
    rows_each: tl.tensor,
    upstream_step: tl.tensor,
    shared_scale: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """With many classes, most of the scores' gradient is below float16's range. Divided by `unit`,
    it reaches the top of it."""
    largest, weight = tl.zeros((ROWS,), tl.float32), 1.0
    if heaviest is not None:
        weight = tl.load(heaviest)
    for done in range(0, samples * rows_each, ROWS):
        row = done + tl.arange(0, ROWS).to(tl.int64)
        sample = row // rows_each
        exists, at = sample < samples, slopes + row * 4
        scale = _scales(terms, shared_scale, sample, exists)
        bound = tl.abs(tl.load(at + 1, exists, other=0.0))
        bound += tl.abs(tl.load(at + 2, exists, other=0.0) * scale)
        bound += tl.abs(tl.load(at + 3, exists, other=0.0) * weight)
        bound *= tl.abs(tl.load(upstream + sample * upstream_step, exists, other=0.0))
        largest = tl.maximum(largest, bound)
    tl.store(unit, tl.maximum(tl.max(largest) / 16384, 1e-30))


@triton.jit
def _score_gradient(
    slopes: tl.tensor,
    exists: tl.tensor,
    upstream: tl.tensor,
    scores: tl.tensor,
    scale: tl.tensor,
    is_target: tl.tensor,
    known: tl.tensor,
    class_weights: tl.tensor,
) -> tl.tensor:
    """Per-row values are loaded as vectors: as columns, each thread would load a tile's worth."""
    lse = tl.load(slopes, exists, other=0.0)
    along_target = tl.load(slopes + 1, exists, other=0.0) * upstream
    along_others = tl.load(slopes + 2, exists, other=0.0) * scale * upstream
    other = tl.exp(scores * scale[:, None] - lse[:, None]) * along_others[:, None]
    if class_weights is not None:
        other += (tl.load(slopes + 3, exists, other=0.0) * upstream)[:, None] * class_weights
    return tl.where(is_target, along_target[:, None], tl.where(known & exists[:, None], other, 0.0))


@triton.jit(
    do_not_specialize=[
        *("samples", "levels", "classes", "first_class", "free_blocks", "kept_blocks"),
        "upstream_step",
    ]
)
def score_gradient_kernel(
    units: tl.tensor,
    dw: tl.tensor,
    weights: tl.tensor,
    inverse_norms: tl.tensor,
    labels: tl.tensor,
    terms: tl.tensor,
    loss_weight: tl.tensor,
    free: tl.tensor,
    spare: tl.tensor,
    slopes: tl.tensor,
    upstream: tl.tensor,
    unit: tl.tensor,
    grad_products: tl.tensor,
    radial: tl.tensor,
    grad_dw: tl.tensor,
    samples: tl.tensor,
    levels: tl.tensor,
    classes: tl.tensor,
    first_class: tl.tensor,
    free_blocks: tl.tensor,
    kept_blocks: tl.tensor,
    upstream_step: tl.tensor,
    free_step: tl.tensor,
    step: tl.tensor,
    shared_scale: tl.tensor,
    d: tl.tensor,
    ALL_KEPT: tl.constexpr,
    SMOOTHS: tl.constexpr,
    PRECISION: tl.constexpr,
    SAMPLES: tl.constexpr,
    CLASSES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """For the chunk of classes from `first_class`: the gradient [rows, step] of the products, with
    DF's folded in. It has the kept scores' type, and gets the bits of the products' dtype.

    `radial` [sample tiles, step] sums to each class's Σ gradient·cosine, and `grad_dw`
    [class tiles, rows] to dw's gradient; later chunks add to it.
    """
    program = tl.program_id(0).to(tl.int64)
    sample_tile, class_tile = (
        program % tl.cdiv(samples, SAMPLES),
        program // tl.cdiv(samples, SAMPLES),
    )
    sample = sample_tile * SAMPLES + tl.arange(0, SAMPLES)
    exists, rows = sample < samples, tl.cast(samples, tl.int64) * levels
    first = tl.multiple_of(first_class + class_tile * CLASSES, CLASSES)
    i, there = tl.arange(0, CLASSES)[None, :], exists[:, None]
    known, out = first + i < classes, grad_products + class_tile * CLASSES

    source, source_step = _kept_tile(free, spare, first, free_blocks, free_step, rows), BLOCK
    if not ALL_KEPT:  # without the product, many more programs fit on a multiprocessor
        is_kept = first // BLOCK < kept_blocks
        source = tl.where(is_kept, source, out)
        source_step = tl.where(is_kept, BLOCK, step).to(tl.int64)
        if not is_kept:  # computed again, into the memory that their gradient then takes
            for level in range(levels):
                at = (level * tl.cast(samples, tl.int64) + sample)[:, None]
                vectors, label = units + at * d, first + i
                found = _cosines(
                    vectors, there, weights, inverse_norms, label, known, d, PRECISION, DEPTH
                )
                _store_cosines(out + at * step + i, found, there)
        tl.debug_barrier()  # other threads of this program read them

    own = _own_class(labels + sample, exists, first, tl.minimum(classes - first, CLASSES))
    is_target, scale = own[:, None] == i, _scales(terms, shared_scale, sample, exists)
    smoothed = _loss_weights(loss_weight, first + i, known) if SMOOTHS else None
    factor = tl.load(upstream + sample * upstream_step, exists, other=0.0)
    if unit is not None:
        factor /= tl.load(unit)
    slopes += sample * (levels + (dw is not None)) * 4
    if dw is not None:
        decision = tl.zeros((SAMPLES, CLASSES), tl.float32)
        for level in range(levels):
            row = level * tl.cast(samples, tl.int64) + sample
            weight = tl.load(dw + row, exists, other=0.0)[:, None]
            decision += weight * _load_cosines(
                source + row[:, None] * source_step + i, there, known
            )
        grad_decision = _score_gradient(
            slopes + levels * 4, exists, factor, decision, scale, is_target, known, smoothed
        )

    along = tl.zeros((CLASSES,), tl.float32)
    for level in range(1 if dw is None else levels):
        row = level * tl.cast(samples, tl.int64) + sample
        cosines = _load_cosines(source + row[:, None] * source_step + i, there, known)
        grad = _score_gradient(
            slopes + level * 4, exists, factor, cosines, scale, is_target, known, smoothed
        )
        if dw is not None:
            grad += tl.load(dw + row, exists, other=0.0)[:, None] * grad_decision
            sums = grad_dw + class_tile * rows + row
            pulled = tl.load(sums, sample < tl.where(first_class > 0, samples, 0), other=0.0)
            pulled += tl.sum(grad_decision * cosines, 1)
            tl.debug_barrier()  # several threads read each value, and one writes it
            tl.store(sums, pulled, exists)
        along += tl.sum(grad * cosines, 0)
        if weights.dtype.element_ty == tl.float32:
            grad *= tl.load(inverse_norms + first + i, known, other=0.0)
        bits = grad.to(weights.dtype.element_ty).to(out.dtype.element_ty, bitcast=True)
        tl.store(out + row[:, None] * step + i, bits, there)
    tl.store(radial + sample_tile * step + class_tile * CLASSES + tl.arange(0, CLASSES), along)


@triton.jit(do_not_specialize=["rows", "classes", "sample_tiles"])
def weight_gradient_kernel(
    grad_products: tl.tensor,
    units: tl.tensor,
    radial: tl.tensor,
    weights: tl.tensor,
    inverse_norms: tl.tensor,
    unit: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    classes: tl.tensor,
    sample_tiles: tl.tensor,
    step: tl.tensor,
    d: tl.tensor,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A chunk of the class weights' gradient: a product, fused with the gradient of normalising."""
    program = tl.program_id(0).to(tl.int64)
    label = program // tl.cdiv(d, COLS) * ROWS + tl.arange(0, ROWS)
    col = (program % tl.cdiv(d, COLS) * COLS + tl.arange(0, COLS))[None, :]
    known, row = label < classes, label[:, None]
    # The gradient is padded to whole tiles, and so is loaded in wide words. What the padding holds
    # reaches only rows that are not stored.
    sums = multiply_tile(
        grad_products + row, row < step, step, units + col, col < d, d, rows, PRECISION, DEPTH
    )
    inverse, along = tl.load(inverse_norms + label, known, other=0.0), tl.zeros((ROWS,), tl.float32)
    for tile in range(sample_tiles):
        along += tl.load(radial + tl.cast(tile, tl.int64) * step + label, known, other=0.0)
    inside = known[:, None] & (col < d)
    weight = tl.load(weights + row * d + col, inside, other=0.0).to(tl.float32)
    if units.dtype.element_ty == tl.float32:
        sums -= (along * inverse)[:, None] * (inverse[:, None] * weight)
    else:  # the weights are at length 1
        sums = (sums - along[:, None] * weight) * inverse[:, None]
    if unit is not None:
        sums *= tl.load(unit)
    tl.store(out + row * d + col, sums, inside)
