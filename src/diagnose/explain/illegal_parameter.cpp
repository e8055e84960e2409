#include "diagnose/explain/illegal_parameter.h"

#include <algorithm>

#include "core/routines.h"
#include "core/text.h"

namespace tg::diagnose {
namespace {

struct Signature {
  std::string_view routine;  // Without the letter of its type.
  std::string_view arguments;
  std::string_view note;
};

constexpr std::string_view kNanInInput =
    "LAPACK calls this routine itself, so the usual cause is a NaN or an Inf in the matrix that "
    "the program gave to an SVD, a least-squares fit or an eigenvalue solver.";

// The routines that core/routines.h lacks. cuBLAS does not count its handle.
constexpr Signature kOtherRoutines[] = {
    {"lascl", "type kl ku cfrom cto m n a lda info", kNanInInput},
    {"gebal", "job n a lda ilo ihi scale info", kNanInInput},
    {"gehrd", "n ilo ihi a lda tau work lwork info", kNanInInput},
    {"orghr", "n ilo ihi a lda tau work lwork info", kNanInInput},
    {"hseqr", "job compz n ilo ihi h ldh", kNanInInput},
    {"ger", "m n alpha x incx y incy a lda"},
    {"geru", "m n alpha x incx y incy a lda"},
    {"gerc", "m n alpha x incx y incy a lda"},
    {"geam", "transa transb m n alpha a lda beta b ldb c ldc"},
    {"gemmex",
     "transa transb m n k alpha a atype lda b btype ldb beta c ctype ldc computetype algo"},
    {"gemmbatched", "transa transb m n k alpha a lda b ldb beta c ldc batchcount"},
    {"gemmstridedbatched",
     "transa transb m n k alpha a lda stridea b ldb strideb beta c ldc stridec batchcount"},
    {"gemmbatchedex",
     "transa transb m n k alpha a atype lda b btype ldb beta c ctype ldc batchcount computetype"},
    {"gemmstridedbatchedex",
     "transa transb m n k alpha a atype lda stridea b btype ldb strideb beta c ctype ldc stridec "
     "batchcount computetype"},
};

struct Complaint {
  std::string routine;
  int64_t position = 0;
};

std::optional<Complaint> complaint_in(const std::vector<std::string>& words) {
  Complaint complaint;
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& last = words[i - 1];
    const std::string before = i > 1 ? words[i - 2] : "";
    const std::optional<int64_t> number = parse_integer(words[i]);
    if (complaint.routine.empty() && (last == "routine" || (before == "entry" && last == "to")))
      complaint.routine = words[i];
    // R words it as "BLAS/LAPACK routine 'DGEMM ' gave error code -13".
    const bool is_position = last == "parameter" || (before == "parameter" && last == "number") ||
                             (i > 2 && words[i - 3] == "gave" && last == "code");
    if (complaint.position == 0 && is_position && number) complaint.position = *number;
  }
  if (complaint.routine.empty() || complaint.position == 0) return std::nullopt;
  return complaint;
}

struct Argument {
  std::string name;
  std::string legal_letters;
  std::string_view note;
};

// `routine` is a name such as "dgemm" or "gemmex". Returns nothing if it is not known.
std::optional<Argument> argument_of(const std::string& routine, int64_t position) {
  for (size_t i = 0; i < kRoutines.size(); ++i) {
    for (const Type type : {Type::f32, Type::f64, Type::c64, Type::c128}) {
      const RoutineCall call{.routine = static_cast<Routine>(i), .type = type};
      if (call.name() != routine && (type != Type::f32 || routine != "h" + call.name().substr(1)))
        continue;
      const char* const name = argument_at(call, position);
      Argument argument{name != nullptr ? name : ""};
      for_each_parameter(call, [&](const Parameter& parameter) {
        if (parameter.name == argument.name) argument.legal_letters = parameter.letters;
      });
      return argument;
    }
  }
  for (const auto& [name, arguments, note] : kOtherRoutines) {
    if (routine != name && routine.substr(1) != name) continue;
    const std::vector<std::string> names = split(arguments, ' ');
    return Argument{position <= std::ssize(names) ? names[position - 1] : "", "", note};
  }
  return std::nullopt;
}

std::string rule_for(const Argument& argument, bool is_cblas) {
  const std::string& name = argument.name;
  if (name == "order") return "It must be CblasRowMajor or CblasColMajor.";
  if (!argument.legal_letters.empty()) {
    return is_cblas ? "It must be one of CBLAS's constants for that option, and not a letter."
                    : text("It must be one of the letters {}, or cuBLAS's constant for one.",
                           argument.legal_letters);
  }
  if (name.starts_with("ld")) {
    return text(
        "It is the leading dimension of {0}, and must be at least 1 and at least the number of "
        "rows "
        "that {0} has as it is stored, before any transpose. In row-major CBLAS, that is the "
        "number "
        "of columns. The usual causes are row-major data in a column-major call, and an empty "
        "matrix.",
        name.substr(2));
  }
  if (name.starts_with("inc"))
    return "It is the step between a vector's elements, and may not be 0.";
  if (name.starts_with('l') && name.ends_with("work"))
    return "The workspace is too small. A call with -1 here returns the size that is needed.";
  if (name.ends_with("type")) return "The routine has no kernel for this combination of types.";
  if (std::ranges::count(std::array{"m", "n", "k", "nrhs", "batchcount"}, name) == 0) return "";
  return "It may not be negative, or contradict another size. If it looks right, the program and "
         "the "
         "library may disagree on whether integers have 32 or 64 bits.";
}

}  // namespace

std::optional<std::string> explain_illegal_parameter(const std::vector<std::string>& words) {
  const std::optional<Complaint> complaint = complaint_in(words);
  if (!complaint) return std::nullopt;
  std::string routine = complaint->routine;
  const bool is_cblas = routine.starts_with("cblas_");
  for (const std::string_view part : {"cblas_", "cublas", "_v2", "_64"}) {
    if (const size_t at = routine.find(part); at != std::string::npos)
      routine.erase(at, part.size());
  }
  std::erase(routine, '_');
  if (routine.empty()) return std::nullopt;
  // CBLAS puts the order in front of Fortran's arguments.
  const int64_t position = complaint->position - (is_cblas ? 1 : 0);
  const std::optional<Argument> argument =
      position == 0 ? Argument{"order"} : argument_of(routine, position);
  const std::string heading = text("parameter {} of {}", complaint->position, complaint->routine);
  if (!argument || argument->name.empty()) {
    return heading +
           " is illegal, and truegemm does not know its name\n"
           "Count the arguments in the routine's manual from 1, leaving out cuBLAS's handle.";
  }
  const std::string rule =
      argument->note.empty() ? rule_for(*argument, is_cblas) : std::string(argument->note);
  return text(
      "{} is {}{}\nThe call computed nothing. To see its line and its values, put `truegemm run` "
      "in "
      "front of the program's command.",
      heading, argument->name, rule.empty() ? "" : "\n" + rule);
}

}  // namespace tg::diagnose
