/* Stands in for a profiler: it prints the NVTX ranges that it is given, in brackets. */
#include <stdio.h>

#if __has_include(<nvtx3/nvToolsExt.h>)
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

static int push(const char* name) { return printf("(%s", name); }
static int pop(void) { return printf(")"); }

// NOLINTNEXTLINE(readability-identifier-naming)
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_named) {
  const NvtxExportTableCallbacks* callbacks = table_named(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table = NULL;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
#endif
