// One group of a grouped call, whose arguments are arrays with a value for each.
#pragma once

#include "intercept/translate.h"

namespace tg {

class Group {
 public:
  // `wide` is whether the library's integers have 64 bits.
  Group(const Arguments& in, const Symbol& symbol, bool wide) : index_(in.group()), wide_(wide) {
    // The count and the sizes come last, but for Fortran's lengths or a compute type.
    int word = symbol.words() - 2;
    if (symbol.family == Family::fortran) word -= 2;
    if (symbol.family == Family::cublas_ex) word -= 1;
    if (symbol.family == Family::fortran) {
      count_ = integer_at(in.at<const void*>(word), 0);
    } else {
      count_ = wide ? in.at<int64_t>(word) : in.at<int32_t>(word);
    }
    const auto* sizes = in.at<const void*>(word + 1);
    if (index_ >= count_ || sizes == nullptr) return;
    for (int64_t i = 0; i < index_; ++i) first_member_ += integer_at(sizes, i);
    size_ = integer_at(sizes, index_);
  }

  int64_t count() const { return count_; }
  // Negative if there is no such group.
  int64_t size() const { return size_; }

  template <typename T>
  T own(const void* array) const {
    return static_cast<const T*>(array)[index_];
  }
  int64_t own_integer(const void* array) const { return integer_at(array, index_); }
  const void* own_scalar(const void* array, Type type) const {
    return advanced(array, type, index_);
  }
  void* own_pointers(void* array) const { return static_cast<void**>(array) + first_member_; }

 private:
  int64_t integer_at(const void* array, int64_t i) const {
    return wide_ ? static_cast<const int64_t*>(array)[i] : static_cast<const int32_t*>(array)[i];
  }

  int64_t index_;
  bool wide_;
  int64_t count_ = 0;
  int64_t first_member_ = 0;
  int64_t size_ = -1;
};

}  // namespace tg
