// Gets under a program that was started without us, by rewriting its libraries' import tables.
//
// Each imported product is pointed at a thunk for the very function that it was bound to, so the
// results stay that library's. Imports of dlsym come to our hook, which is also how we learn of
// each extension that Python loads later.
#pragma once

namespace tg {

// Of all that is loaded and not yet rebound. Returns 0, or the errno of a table that stayed as it
// was. It does nothing in a process into which we were preloaded.
int rebind_imports();

// Whether rebind_imports() has had work to do.
bool is_rebinding();

}  // namespace tg
