// The whole program, in OpenCL C 1.2 without doubles.
//
// The host puts two things in front of this file: the device's defines (VECTOR, LANES, ...; device/variant.py) and
// one struct for each operation of its table (device/table.py). Sizes are data, so one program serves every net.
//
// An operation is a body that computes one box of its [sample, group, row, column] space. A body reads no work-item
// id and never returns before a barrier, so the kernel in drivers.cl can call any chain of them.

#include "common.cl"
#include "slices.cl"
#include "waiting.cl"
#include "activation.cl"
#include "map.cl"
#include "neuron.cl"
#include "neuron_gradient.cl"
#include "gru.cl"
#include "rows.cl"
#include "gather.cl"
#include "stack.cl"
#include "relate.cl"
#include "sources.cl"
#include "update.cl"
#if LANES == 1
#include "product_cpu.cl"
#else
#include "squares.cl"
#include "product_gpu.cl"
#endif
#if LANES == 1
#include "attention_cpu.cl"
#elif TENSOR_CORES && !defined(BAKED)
#include "attention_gpu.cl"
#else
#define attend(op, box, at)  // never recorded
#define STAGED_VECTORS 0
#endif
#include "extras.cl"
#include "warming.cl"
#include "drivers.cl"
