/* truegemm: matrix multiplies on host or device memory.
 *
 *   D = activation(alpha * scale_a * scale_b * op(A) op(B) + beta * C + bias)
 *
 * op(A) is m x k, op(B) is k x n, and C and D are m x n. C is never read when beta is 0, nor A and
 * B when alpha is. C may be D itself; otherwise D must overlap no input.
 *
 * Every function is thread-safe, and none aborts or throws. Start each struct from its
 * truegemm_default_* function: structs grow at the end, and struct_size tells the library which
 * fields the caller knows. docs/api.md has examples. */
#ifndef TRUEGEMM_TRUEGEMM_H
#define TRUEGEMM_TRUEGEMM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum truegemm_status {
  TRUEGEMM_OK = 0,
  TRUEGEMM_INVALID_ARGUMENT = 1,
  TRUEGEMM_UNSUPPORTED = 2,
  TRUEGEMM_OUT_OF_MEMORY = 3,
  TRUEGEMM_DEVICE_ERROR = 4,
  TRUEGEMM_TIMED_OUT = 5,
  TRUEGEMM_INTERNAL_ERROR = 6
} truegemm_status;

/* The other enumerations are int32_t, so that a bad value is an error and not undefined. */

typedef int32_t truegemm_type;
enum {
  TRUEGEMM_NO_TYPE = 0,
  TRUEGEMM_F64 = 1,
  TRUEGEMM_F32 = 2,
  TRUEGEMM_F16 = 3,
  TRUEGEMM_BF16 = 4,
  TRUEGEMM_E4M3 = 5,
  TRUEGEMM_E5M2 = 6,
  TRUEGEMM_C128 = 7, /* Two f64, the real part first. */
  TRUEGEMM_C64 = 8,
  TRUEGEMM_I8 = 9,
  TRUEGEMM_I32 = 10
};

typedef int32_t truegemm_memory;
enum { TRUEGEMM_HOST = 0, TRUEGEMM_DEVICE = 1 };

typedef int32_t truegemm_order;
enum { TRUEGEMM_COLUMN_MAJOR = 0, TRUEGEMM_ROW_MAJOR = 1 };

typedef int32_t truegemm_op;
enum { TRUEGEMM_OP_N = 0, TRUEGEMM_OP_T = 1, TRUEGEMM_OP_C = 2 /* Conjugated too. */ };

/* GELU is the tanh form. Both activations propagate a NaN, except where cuBLASLt's ReLU runs. They
 * apply separately to the real and imaginary parts of a complex number. */
typedef int32_t truegemm_activation;
enum { TRUEGEMM_NO_ACTIVATION = 0, TRUEGEMM_RELU = 1, TRUEGEMM_GELU = 2 };

/* How a bias or a scale spreads over D: one value, m values or n values. */
typedef int32_t truegemm_spread;
enum {
  TRUEGEMM_ABSENT = 0,
  TRUEGEMM_PER_TENSOR = 1,
  TRUEGEMM_PER_ROW = 2,
  TRUEGEMM_PER_COLUMN = 3
};

/* By default sums are f64 for f64 inputs and f32 for all others. */
typedef int32_t truegemm_precision;
enum {
  TRUEGEMM_FULL_PRECISION = 0,
  TRUEGEMM_ALLOW_TF32 = 1,              /* f32 and c64 inputs */
  TRUEGEMM_ALLOW_FAST_ACCUMULATION = 2, /* FP8 inputs */
  TRUEGEMM_ALLOW_BF16 = 3,              /* f32 and c64 inputs may be rounded to bf16. */
  TRUEGEMM_ALLOW_F16_ACCUMULATION = 4,  /* f16 inputs and output */
  /* PyTorch's names for f32. */
  TRUEGEMM_HIGHEST = TRUEGEMM_FULL_PRECISION,
  TRUEGEMM_HIGH = TRUEGEMM_ALLOW_TF32,
  TRUEGEMM_MEDIUM = TRUEGEMM_ALLOW_BF16
};

typedef int32_t truegemm_checks;
enum {
  TRUEGEMM_CHECKS_DEFAULT = 0, /* Off, unless the program runs under `truegemm run`. */
  TRUEGEMM_CHECKS_OFF = 1,
  TRUEGEMM_CHECKS_SCAN = 2,  /* For NaN and Inf. */
  TRUEGEMM_CHECKS_VERIFY = 3 /* Checksums too, where they apply; see docs/checks.md. */
};

typedef int32_t truegemm_stream_k;
enum { TRUEGEMM_STREAM_K_AUTO = 0, TRUEGEMM_STREAM_K_ON = 1, TRUEGEMM_STREAM_K_OFF = 2 };

/* Where the members of a batch lie. In a grouped product they divide one size of the problem among
 * them: group g takes the indices from group_ends[g - 1], or 0, up to group_ends[g]. A matrix that
 * runs along that size holds all the groups, and its batch_stride is 0. */
typedef int32_t truegemm_batching;
enum {
  TRUEGEMM_STRIDED = 0,
  TRUEGEMM_POINTER_ARRAYS = 1, /* a, b, c and d each point to `batch` pointers. */
  TRUEGEMM_GROUPED_M = 2,
  TRUEGEMM_GROUPED_N = 3,
  TRUEGEMM_GROUPED_K = 4
};

/* A matrix as it is stored, before op(). This struct alone never grows. */
typedef struct truegemm_layout {
  truegemm_type type;
  truegemm_order order;
  int64_t ld;           /* In elements, as is batch_stride. 0 means no padding. */
  int64_t batch_stride; /* 0 means that the batch shares one input matrix. */
  int64_t alignment;    /* The alignment of its address, in bytes. 0 means 16. */
} truegemm_layout;

typedef struct truegemm_problem {
  size_t struct_size;
  int64_t m, n, k;
  int64_t batch; /* 1 by default. */
  truegemm_layout a, b;
  truegemm_layout c; /* With no type, C is laid out as D is. */
  truegemm_layout d;
  truegemm_memory memory;
  truegemm_op op_a, op_b;
  truegemm_activation activation;
  truegemm_spread bias;    /* Per row or per column. */
  truegemm_type bias_type; /* TRUEGEMM_NO_TYPE means D's type. */
  truegemm_spread scale_a; /* f32, per tensor or per row. */
  truegemm_spread scale_b; /* f32, per tensor or per column. */
  int64_t bias_batch_stride;
  truegemm_precision precision;
  truegemm_batching batching;
  /* Each of these is 1 or 0. */
  int32_t reduced_reduction; /* Partial sums may be rounded to D's type, if that has 16 bits. */
  int32_t scale_c, scale_d;  /* For an FP8 C or D: one f32 that multiplies it. */
  int32_t amax;              /* The largest magnitude before scale_d is stored too. */
  /* If aux_ld is not 0, the activation's input is stored too, as cuBLASLt does it: for GELU in D's
   * type, and for ReLU as a bit for each element. Both strides count elements. */
  int64_t aux_ld, aux_batch_stride;
} truegemm_problem;

typedef struct truegemm_options {
  size_t struct_size;
  const char* backend;    /* A name that `truegemm info` lists, or NULL for the best one. */
  size_t workspace_limit; /* 32 MiB by default. */
  truegemm_checks checks;
  int32_t sm_count_target; /* The SMs to plan for; 0 means all. */
  truegemm_stream_k stream_k;
  int32_t uniform_order; /* If 1, an element's bits do not depend on m, n, the batch or the grid. */
  int32_t dynamic_tiles; /* If 1, blocks take tiles from a queue: for a GPU that others share. */
  int32_t deterministic; /* If 1, only plans that give the same bits on every run are chosen. */
  int32_t solution;      /* With `backend`, an index from truegemm_list_solutions. -1 by default. */
  int32_t reserved;      /* 0 */
} truegemm_options;

typedef struct truegemm_arguments {
  size_t struct_size;
  const void* a;
  const void* b;
  const void* c; /* May be NULL if beta is 0. */
  void* d;
  const void* bias;
  const float* scale_a;
  const float* scale_b;
  double alpha; /* 1 by default. */
  double beta;
  /* If set, read in stream order in place of alpha or beta: of the inputs' type if that is f64 or
   * complex, i32 for an i32 D, and otherwise f32. */
  const void* device_alpha;
  const void* device_beta;
  void* stream;    /* A cudaStream_t. */
  void* workspace; /* Device memory that no other launch in flight uses, aligned to 256 bytes. */
  size_t workspace_bytes;
  const int32_t* group_ends; /* `batch` non-decreasing indices, in the same memory as D. */
  double alpha_imaginary, beta_imaginary;
  const float* scale_c;
  const float* scale_d;
  float* amax;
  void* aux;
} truegemm_arguments;

/* One way to run a problem. This struct never grows. */
typedef struct truegemm_solution {
  const char* backend; /* Copy this and `solution` into truegemm_options. */
  int32_t solution;
  int32_t reserved;
  size_t workspace_bytes;
  double predicted_us; /* 0 if the backend has no cost model. */
  char description[224];
} truegemm_solution;

typedef int32_t truegemm_tuning_mode;
enum {
  TRUEGEMM_TUNING_UNCHANGED = 0,
  TRUEGEMM_TUNING_OFF = 1,
  TRUEGEMM_TUNING_USE = 2,
  TRUEGEMM_TUNING_TUNE = 3
};

/* The settings of the TRUEGEMM_TUNING variables. A field that is 0 or NULL changes nothing. */
typedef struct truegemm_tuning {
  size_t struct_size;
  const char* file;
  truegemm_tuning_mode mode;
  int32_t milliseconds; /* This and `calls` limit the timing of each candidate. */
  int32_t calls;
  int32_t reserved;
} truegemm_tuning;

typedef int32_t truegemm_kind;
enum {
  TRUEGEMM_WRONG_RESULT = 0,
  TRUEGEMM_NAN = 1,
  TRUEGEMM_INF = 2,
  TRUEGEMM_PRECISION_SUSPECT = 3,
  TRUEGEMM_ILLEGAL_CALL = 4 /* An intercepted call of BLAS or LAPACK has an illegal argument. */
};

typedef int32_t truegemm_origin;
enum {
  TRUEGEMM_ORIGIN_NONE = 0, /* The finding is a wrong result. */
  TRUEGEMM_ORIGIN_A = 1,
  TRUEGEMM_ORIGIN_B = 2,
  TRUEGEMM_ORIGIN_C = 3,
  TRUEGEMM_ORIGIN_BIAS = 4,
  TRUEGEMM_ORIGIN_SCALE = 5,
  TRUEGEMM_ORIGIN_OVERFLOW = 6,
  TRUEGEMM_ORIGIN_AUX = 7 /* The input of a GELU gradient, in an intercepted call. */
};

typedef struct truegemm_finding {
  size_t struct_size;
  truegemm_kind kind;
  truegemm_origin origin;
  uint64_t call; /* Counted from 1 in each process. */
  int64_t m, n, k;
  int64_t batch_index, row, column; /* The first NaN or Inf, or the element furthest wrong. */
  char message[512];
  char label[256], layer[256]; /* From truegemm_set_label and truegemm_set_layer, or empty. */
  char capture[1024];          /* The file that holds the call's operands, or empty. */
} truegemm_finding;

/* A tensor of any shape and layout. A complex element counts as two real ones. */
typedef struct truegemm_tensor {
  size_t struct_size;
  const void* data;       /* The element whose indices are all 0. */
  const int64_t* sizes;   /* One for each axis. */
  const int64_t* strides; /* One for each axis, in elements. A stride may be 0 or negative. */
  void* stream;           /* A cudaStream_t, for device memory. */
  int32_t axes;           /* Up to 64. A scalar has none. */
  truegemm_type type;     /* Any floating-point type. */
  truegemm_memory memory;
  int32_t reserved; /* 0 */
} truegemm_tensor;

static inline truegemm_problem truegemm_default_problem(void) {
  truegemm_problem problem;
  memset(&problem, 0, sizeof problem);
  problem.struct_size = sizeof problem;
  problem.batch = 1;
  return problem;
}

static inline truegemm_options truegemm_default_options(void) {
  truegemm_options options;
  memset(&options, 0, sizeof options);
  options.struct_size = sizeof options;
  options.workspace_limit = (size_t)32 << 20;
  options.solution = -1;
  return options;
}

static inline truegemm_arguments truegemm_default_arguments(void) {
  truegemm_arguments arguments;
  memset(&arguments, 0, sizeof arguments);
  arguments.struct_size = sizeof arguments;
  arguments.alpha = 1;
  return arguments;
}

static inline truegemm_tuning truegemm_default_tuning(void) {
  truegemm_tuning tuning;
  memset(&tuning, 0, sizeof tuning);
  tuning.struct_size = sizeof tuning;
  return tuning;
}

static inline truegemm_finding truegemm_default_finding(void) {
  truegemm_finding finding;
  memset(&finding, 0, sizeof finding);
  finding.struct_size = sizeof finding;
  return finding;
}

static inline truegemm_tensor truegemm_default_tensor(void) {
  truegemm_tensor tensor;
  memset(&tensor, 0, sizeof tensor);
  tensor.struct_size = sizeof tensor;
  return tensor;
}

const char* truegemm_version(void);
const char* truegemm_status_name(truegemm_status status);

/* Says why this thread's last failing call failed. The text is valid until its next failure. */
const char* truegemm_last_error(void);

/* C = alpha op(A) op(B) + beta C, column-major and all of one type, as in BLAS. */
truegemm_status truegemm_gemm(truegemm_memory memory, truegemm_type type, truegemm_op op_a,
                              truegemm_op op_b, int64_t m, int64_t n, int64_t k, double alpha,
                              const void* a, int64_t lda, const void* b, int64_t ldb, double beta,
                              void* c, int64_t ldc, void* stream);

/* Makes a plan for these pointers and this workspace, and launches it. `options` may be NULL. */
truegemm_status truegemm_matmul(const truegemm_problem* problem, const truegemm_options* options,
                                const truegemm_arguments* arguments);

typedef struct truegemm_plan truegemm_plan;

/* A device plan belongs to the CUDA context that is current. `options` may be NULL. */
truegemm_status truegemm_plan_create(const truegemm_problem* problem,
                                     const truegemm_options* options, truegemm_plan** plan);

/* Launches that are in flight or in a graph stay valid. NULL is allowed. */
void truegemm_plan_destroy(truegemm_plan* plan);

size_t truegemm_plan_workspace(const truegemm_plan* plan);
const char* truegemm_plan_backend(const truegemm_plan* plan);
/* Says which backend runs the plan, and why. The text lasts as long as the plan. */
const char* truegemm_plan_explain(const truegemm_plan* plan);

/* Writes up to `capacity` of the solutions within `options`, and sets *count to how many there are.
 * The first is the one that a plan would take. The rest are grouped by backend, and each
 * backend's are in the order of its own ranking. */
truegemm_status truegemm_list_solutions(const truegemm_problem* problem,
                                        const truegemm_options* options,
                                        truegemm_solution* solutions, size_t capacity,
                                        size_t* count);

/* These steer the plans made from now on, and the calls that `truegemm run --fast` routes. A
 * preferred backend is taken wherever it can run the problem; NULL prefers none. One that a thread
 * has pushed comes first on that thread, until it is popped. */
truegemm_status truegemm_prefer_backend(const char* name);
truegemm_status truegemm_push_backend(const char* name);
truegemm_status truegemm_pop_backend(void);
truegemm_status truegemm_enable_backend(const char* name, int enabled);
truegemm_status truegemm_set_deterministic(int deterministic);
truegemm_status truegemm_get_deterministic(int* deterministic);
truegemm_status truegemm_set_tuning(const truegemm_tuning* tuning);
/* The `file` that it returns is valid until this thread calls it again. */
truegemm_status truegemm_get_tuning(truegemm_tuning* tuning);

/* A device launch returns at once, and may be captured in a graph. With checks off it allocates
 * nothing; with them on it allocates no device memory. */
truegemm_status truegemm_launch(const truegemm_plan* plan, const truegemm_arguments* arguments);

/* Compares each element of a D that something else has computed with the product in higher
 * precision, which is slow. Every pointer is to host memory, and problem.memory says where D was
 * computed. Sets *found to 0 if D is right, or else to 1 and describes its first wrong element. */
truegemm_status truegemm_verify(const truegemm_problem* problem,
                                const truegemm_arguments* arguments, truegemm_finding* finding,
                                int* found);

/* These say what the program is doing, for later findings and the profile. A label, such as
 * "step 12", holds for the whole process, and a layer for this thread. NULL clears either. */
truegemm_status truegemm_set_label(const char* label);
truegemm_status truegemm_set_layer(const char* layer);

/* Searches an output of `layer` for a NaN. Call it for each layer's outputs, in the order in which
 * they are computed. At the first NaN, the process prints and stores the layers that it lies
 * between, and later scans do nothing. A scan of device memory runs in the tensor's stream and
 * returns at once; it cannot be captured in a graph. Unless `found` is NULL, *found is set to 1 if
 * a NaN has been found so far, and otherwise to 0. */
truegemm_status truegemm_scan_tensor(const truegemm_tensor* tensor, const char* layer, int* found);

/* For a program that searches its layers' outputs itself: prints and stores where it met a NaN.
 * last_clean is NULL if no layer came before. Only a process's first such call counts. */
truegemm_status truegemm_place_nan(const char* last_clean, const char* first_bad);

/* From now on the process counts as watched, as under `truegemm run`: a launch that leaves its
 * checks to the settings is verified, and findings are printed. */
truegemm_status truegemm_watch(void);
/* Undoes that, and makes intercepted calls go straight to their library until the next
 * truegemm_watch. */
truegemm_status truegemm_unwatch(void);

/* Takes the oldest finding that has not been polled. Sets *found to 1 or 0. */
truegemm_status truegemm_poll_finding(truegemm_finding* finding, int* found);

/* Does the same with all of the finding's fields and its whole `message`, as a JSON object. Sets
 * *json to NULL if there is none. The text lasts until this thread's next call of the function. */
truegemm_status truegemm_poll_finding_json(const char** json);

/* Sends findings to `callback` instead, from any thread, or to the poll queue again if it is NULL.
 * The callback must not call truegemm. */
typedef void (*truegemm_finding_callback)(const truegemm_finding* finding, void* user);
truegemm_status truegemm_set_finding_callback(truegemm_finding_callback callback, void* user);

/* Waits until the GPU has finished the checked launches so far, and delivers their findings. For
 * a graph's replays, synchronise with its stream first. */
truegemm_status truegemm_drain(double timeout_seconds);

/* The following serve test frameworks and notebooks. Each affects the whole process. Call
 * truegemm_drain first, so that it does not affect the GPU's earlier calls too. */

/* With 0, neither findings nor the summary are printed. They are still recorded and delivered. */
truegemm_status truegemm_set_printing(int printing);
/* With 1, a NaN or an Inf is only counted as suppressed. A wrong result is still a finding. */
truegemm_status truegemm_allow_non_finite(int allowed);
/* The next finding begins a new incident, and is printed even if it repeats an earlier one. */
truegemm_status truegemm_forget_incidents(void);
/* Delivers the f16 overflows that are held back because a loss scaler may yet recover from them. */
truegemm_status truegemm_end_episode(void);
/* Gives findings the `name` and the `source` of a Python `file` that exists only in memory. */
truegemm_status truegemm_add_cell(const char* file, const char* name, const char* source);
/* Reads a count of this process: "calls", "checked", "suppressed", or a kind such as "nan". */
truegemm_status truegemm_get_count(const char* name, uint64_t* count);

#ifdef __cplusplus
}
#endif

#endif
