// Says which of a product's matrices is a weight, an activation or a gradient.
//
// Addresses cannot tell, because autocast and sharding multiply copies of the weights. So a matrix
// counts as the weight if it alone has the sizes of its layer's.
#pragma once

#include "core/finding.h"

namespace tg {

// The layer must have just this one matrix, and no layers inside it.
void note_weight(std::string_view layer, int64_t rows, int64_t cols);

// Leaves empty the roles that are not known.
MatrixRoles roles_in(const Finding& finding);

}  // namespace tg
