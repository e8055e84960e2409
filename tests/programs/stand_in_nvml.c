// Poses as NVML on a machine whose fourth GPU is that of stand_in_cuda.cpp.
#include <stdio.h>
#include <string.h>

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** gpu) {
  *gpu = NULL;
  return strcmp(address, "0000:01:00.0") != 0;
}

int nvmlDeviceGetIndex(void* gpu, unsigned* index) {
  *index = 3;
  return gpu != NULL;
}

int nvmlDeviceGetUUID(void* gpu, char* uuid, unsigned size) {
  snprintf(uuid, size, "GPU-1234");
  return gpu != NULL;
}
