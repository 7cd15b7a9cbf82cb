// HMC-Loss. Events move along the flow to the start and to the end of their segment, and are drawn there with a
// Gaussian kernel, in an image for each polarity. An item is one scale, r, of one sample.

#define ALPHA 0.6f
#define PSEUDO_COUNT 0.1f
#define REACH 6.5f  // cells beyond which the kernel is below 1e-9 of its peak

// The evidence is the number of events, then `room` times, `room` cells and `room` polarities.
typedef struct {
    const global float *times, *places, *signs, *flow;
    int count, cells, scale;
    float end;  // 0 or 1: the time that they move to
} Events;

INLINE int cell_of(const Events *events, const int i) { return bounded(events->places[i], 0.0f, events->cells - 1); }

// Where event i lands on the canvas, which begins `cells` below the grid.
INLINE float landing(const Events *events, const int i) {
    const int cell = cell_of(events, i);
    return events->cells + cell + (events->end - events->times[i]) * events->flow[cell >> events->scale];
}

INLINE float weight_of(const Events *events, const int i) {
    return events->end > 0.0f ? events->times[i] : 1.0f - events->times[i];
}

INLINE vec gaussian(const vec distance) { return 0.39894228f * exp_of(at_least(-0.5f * distance * distance, -60.0f)); }

// Draws both images from column j on, and adds to their sums of 1 - exp(-alpha C) and to that of all A^2.
// An image is three rows of 3 * cells: the count C, the mean weight A, and 1 - exp(-alpha C).
INLINE void draw_images(global float *image, const Events *events, const int j, vec *sums) {
    const int width = 3 * events->cells;
    const float middle = 0.5f * (VECTOR - 1);
    vec counts[2] = {(vec)(0.0f), (vec)(0.0f)}, weighted[2] = {(vec)(0.0f), (vec)(0.0f)};
    UNROLL_ON_GPU for (int i = 0; i < events->count; i++) {
        const float q = landing(events, i), gap = q - (j + middle);
        if (gap * gap > (REACH + middle) * (REACH + middle)) continue;
        const vec mass = gaussian(counting(j) - q);
        const float up = events->signs[i] > 0.0f, weight = weight_of(events, i);
        counts[0] += up * mass, weighted[0] += up * weight * mass;
        counts[1] += (1.0f - up) * mass, weighted[1] += (1.0f - up) * weight * mass;
    }
    UNROLL for (int down = 0; down < 2; down++, image += 3 * width) {
        const vec mean = weighted[down] / (counts[down] + PSEUDO_COUNT);
        const vec covered = -exp_minus_one(at_least(-ALPHA * counts[down], -80.0f));
        store(image + j, 1, width - j, counts[down]);
        store(image + width + j, 1, width - j, mean);
        store(image + 2 * width + j, 1, width - j, covered);
        sums[down] += counting(j) < (float)width ? covered : (vec)(0.0f);
        sums[2] += counting(j) < (float)width ? mean * mean : (vec)(0.0f);
    }
}

// Event i's share of the slope at the cell whose flow moved it. `crowding` is the slope by an empty cell's count.
INLINE float pull_of(const global float *image, const Events *events, const int i, const float crowding) {
    const int width = 3 * events->cells;
    const float q = landing(events, i), weight = weight_of(events, i), lag = events->end - events->times[i];
    const int last = bounded(q + REACH + 1.0f, 0.0f, width);
    vec sum = 0.0f;
    ROLLED for (int j = bounded(q - REACH, 0.0f, width); j < last; j += VECTOR) {
        const vec count = load(image + j, 1, width - j), mean = load(image + width + j, 1, width - j);
        const vec free = 1.0f - load(image + 2 * width + j, 1, width - j), distance = counting(j) - q;
        const vec by_mass = 2.0f / width * mean * (weight - mean) / (count + PSEUDO_COUNT) + crowding * free;
        sum += counting(j) < (float)width ? lag * distance * gaussian(distance) * by_mass : (vec)(0.0f);
    }
    return sum_of(sum);
}

// An item's canvas holds two images, and then each event's pull. Its value is not yet multiplied by the share.
BODY(hmc, Hmc) {
    const int cells = op->cells, width = 3 * cells, room = op->room;
    TEAM
    FOR_SLICED(box, 1) {
        const global float *evidence = OF_SAMPLE(op->evidence), *times = evidence + 1;
        const int start = scale_start(cells, r), length = cells >> r;
        Events events = {times, times + room, times + 2 * room, OF_SAMPLE(op->x) + start,
                         bounded(*evidence, 0.0f, room), cells, r, 0.0f};
        const int pulling = HAS(op->downhill) ? events.count : 0;
        global float *images = DATA(op->canvas) + INDEX(op->canvas), *pulls = images + 6 * width;
        float term = 0.0f;
        ROLLED for (int end = 0; end < 2; end++) {
            events.end = end;
            vec sums[3] = {(vec)(0.0f), (vec)(0.0f), (vec)(0.0f)};
            SLICED(j, width, VECTOR) draw_images(images, &events, j, sums);
            combine_slices(sums, 3, false);  // which also lets every slice see the images
            const float ups = sum_of(sums[0]), downs = sum_of(sums[1]);
            term += sum_of(sums[2]) / width + op->counts * (ups / (width - ups) + downs / (width - downs));
            SLICED(i, pulling, 1) {
                const int down = !(events.signs[i] > 0.0f);
                const float empty = width - (down ? downs : ups);
                const float crowding = op->counts * ALPHA * width / (empty * empty);
                pulls[i] = (end ? pulls[i] : 0.0f) + pull_of(images + down * 3 * width, &events, i, crowding);
            }
            SYNC();
        }
        const float share = *OF_SAMPLE(op->share) / op->scales;
        vec rough = 0.0f;
        SLICED(x, length, VECTOR) {
            vec slope;
            rough += roughness(events.flow, x, length, &slope);
            slope *= op->smoothness;
            UNROLL_ON_GPU for (int i = 0; i < pulling; i++)
                slope += counting(x) == (float)(cell_of(&events, i) >> r) ? (vec)(pulls[i]) : (vec)(0.0f);
            if (HAS(op->downhill)) store(OF_SAMPLE(op->downhill) + start + x, 1, length - x, -share * slope);
        }
        sum_slices(rough);
        if (LEADS) OF_SAMPLE(op->value)[r] = term + op->smoothness * sum_of(rough);
    }
}
