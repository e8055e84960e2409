// What the program says that it is doing, for its findings and its profile.
#pragma once

#include <memory>
#include <string>

namespace tg {

struct Labels {
  std::shared_ptr<const std::string> label;  // Null if there is none.
  const char* layer = "";                    // It lasts as long as the process.

  std::string label_text() const { return label ? *label : ""; }
};

// Cut to one line of a bounded length.
std::string tidy_name(std::string_view name);

// Null clears either. Both are tidied.
void set_label(const char* label);  // Of the process.
void set_layer(const char* layer);  // Of this thread.

const char* current_layer();
Labels current_labels();

}  // namespace tg
