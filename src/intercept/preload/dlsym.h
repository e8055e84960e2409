#pragma once

namespace tg {

// Our dlsym, under a name that always means ours.
void* hooked_dlsym(void* handle, const char* name) noexcept asm("truegemm_hooked_dlsym");

}  // namespace tg
