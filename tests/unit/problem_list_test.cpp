#include "bench/problem_list.h"

#include "support/trial.h"

namespace tg::testing {
namespace {

using namespace std::string_view_literals;

// Returns all that is read from the file, as text: the problems, and then the warnings.
std::string read(std::string_view contents) {
  const auto list = bench::parse_problem_list(contents, "f");
  if (!list.ok()) return "error: " + list.status().message();
  std::string lines;
  for (const bench::Case& each : list->cases) {
    const Problem p = each.problem(Memory::device);
    lines += each.label();
    if (p.b.type != p.a.type || p.d.type != p.a.type)
      lines += text(" by {} into {}", info(p.b.type).name, info(p.d.type).name);
    if (p.scale_a.present()) lines += p.scale_a.row_stride != 0 ? " row scales" : " scales";
    if (p.compute == Compute::tf32) lines += " tf32";
    if (each.lda > (each.trans_a ? each.k : each.m)) lines += text(" lda {}", each.lda);
    lines += ";";
  }
  for (const std::string& warning : list->warnings) lines += "\n" + warning;
  return lines;
}

std::string with_line_ending(std::string_view contents, std::string_view ending) {
  std::string changed;
  for (const char c : contents) changed += c == '\n' ? ending : std::string_view(&c, 1);
  return changed;
}

struct Sample {
  std::string_view contents, problems;
};

constexpr Sample kSamples[] = {
    {"m,n,k,trans_a\n1,2,3,T\n", "1x2x3 TN f32;"},
    {"M;N;K;Trans A\n1;2,0;3;t\n;;;\n", "1x2x3 TN f32;"},
    {"My shapes\n\n\"k\"\t\"n\"\t\"m\"\ttrans_a\n 3.0\t2\t1\tT\n", "1x2x3 TN f32;"},
    {"# a | b | c | d | e | f | g\nm,n,k\n1,2,3\n", "1x2x3 NN f32;"},
    {"m,n,k,comment\n1,2,3,\"two\nlines\"\n4,5,6,a 5\" disk\n", "1x2x3 NN f32;4x5x6 NN f32;"},
    {"nn_1_2_3_ld_1_3_1; GemmTunableOp_float_NN; Default\n", "1x2x3 NN f32;"},
    {"| m | n | k |\n|---|--:|---|\n| 1 | 2 | 3 |\n", "1x2x3 NN f32;"},
    {",B,M,N,K,transB,dtype,out_dtype,bias,time_ms\n0,5,1,2,3,True,torch.bfloat16,float32,True,0."
     "1\n",
     "1x2x3 (batch of 5) NT bf16 bias by bf16 into f32;"},
    {"Validator,PT_VERSION,9\nGemmAndBiasTunableOp_Half_TN;tn_30_5_7_ld_8_7_30;Default;0,01\n"
     "\"GemmStridedBatchedTunableOp_tf32_NT\",\"nt_3_4_5_B_6_ld_3_4_3\"\n"
     "GemmTunableOp_double_NN,nn_1_2_3\nGemmTunableOp_double_NN,nn_1_2_3\n",
     "30x5x7 TN f16 bias lda 8;3x4x5 (batch of 6) NT f32 tf32;1x2x3 NN f64;"},
    {"ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_Half_TN,tn_16_32_64_ld_64_64_16_rw_1_bias_"
     "Half\n"
     "GemmTunableOp_c10::complex<float>_NN,nn_7_1_9_ld_7_1_1,Default,1,BLAS_PARAMS: { function: "
     "matmul }\n",
     "16x32x64 TN e4m3 bias by e5m2 into f16 row scales;7x1x9 NN c64;"},
    {"$ which hipblaslt-bench\nhipblaslt-bench --version\nStarting hipblaslt-bench now\n"
     "./hipblaslt-bench --sizem=9  -n8 -k 7 --lda 16 \\\n  --transA T --a_type bf16_r \\\n"
     "  --bias_vector --activation_type gelu --beta -1 -v 2>&1 | tee -a log\n"
     "transA,M,N,K,hipblaslt-Gflops\nT,9,8,7,12.5\n",
     "9x8x7 TN bf16 bias_gelu lda 16;"},
    {"hipblaslt-bench -m 1 -n 2 -k 3; hipblaslt-bench -m 4 -n 5 -k 6 -r s --compute_type x\n"
     "hipblaslt-bench -m 16 -n 16 -k 16 --a_type f8_r --b_type bf8_r --scaleA --scaleB\n",
     "1x2x3 NN f16;4x5x6 NN f32 tf32;16x16x16 NN e4m3 by e5m2 into f16 scales;"},
    {"- { function: matmul, M: 9, N: 8, K: 7, transA: T, bias_vector: false, gradient: false,\n"
     "    a_type: f32_r, compute_type: c_xf32_r, activation_type: relu, call_count: 2 }\n",
     "9x8x7 TN f32 relu tf32;"},
    {"truegemm bench --cpu -m 9 -n 8 -k 7 --a_type f32_r # sgemm in /lib/libblas.so\n"
     "- { function: matmul, M: 9, N: 8, K: 7, a_type: f32_r, call_count: 2 }\n",
     "9x8x7 NN f32;"},
    {"./rocblas-bench -f gemm_strided_batched --transposeB T -m 9 -n 8 -k 7 --batch 2 -v 1\n"
     "./rocblas-bench -f gemv -r z --transposeA C -m 9 -n 8 --lda 9 --incx 1\n"
     "./rocblas-bench -f syrk -r f64_r --uplo L -n 9 -k 8\n",
     "9x8x7 (batch of 2) NT f32;8x1x9 TN c128;9x9x8 NT f64 lower;"},
    {"[Trace][cublasLtMatmul] A=0X1 Adesc=[type=R_32F rows=9 cols=7 ld=12] Bdesc=[type=R_32F "
     "rows=8 "
     "cols=7 ld=8] Ddesc=[type=R_32F rows=9 cols=8 ld=9 batchCount=2] computeDesc=[transb=OP_T "
     "epilogue=EPILOGUE_RELU] beta=?\n",
     "9x8x7 (batch of 2) NT f32 relu lda 12;"},
    {"[Api][rocblaslt_matmul] A=0x1 Adesc=0x2\n[Trace][rocblaslt_matmul] A=0x1 Adesc=[type=R_16BF "
     "rows=7 cols=9 ld=7] Bdesc=[type=R_16BF rows=7 cols=8 ld=7] Ddesc=[type=R_16BF rows=9 cols=8 "
     "ld=9] computeDesc=[computeType=COMPUTE_32F transA=OP_T transB=OP_N epilogue=EPILOGUE_BIAS]\n",
     "9x8x7 TN bf16 bias;"},
};

TEST(ProblemList, ReadsEachFormatHoweverItWasSaved) {
  for (const auto& [contents, problems] : kSamples) {
    const std::string windows = "\xef\xbb\xbf" + with_line_ending(contents, "\r\n");
    for (const std::string& saved :
         {std::string(contents), windows, with_line_ending(contents, "\r"),
          encoded_like("\xff\xfe", windows), encoded_like("\xfe\xff", windows)})
      EXPECT_EQ(read(saved), problems) << contents;
  }
}

TEST(ProblemList, KeepsAGroupsNameFromUtf16) {
  const std::string saved = encoded_like("\xff\xfe", "\xef\xbb\xbfname;m;n;k\n\"é;\"\"层\";1;2;3");
  EXPECT_EQ(must(bench::parse_problem_list(saved, "f")).cases.at(0).group, "é;\"层");
}

TEST(TextLines, GivesTheSameLinesForBlocksOfAnySize) {
  const std::string contents = encoded_like("\xff\xfe", "\xef\xbb\xbfone\r\n\r\n😀\rlast");
  for (size_t size = 1; size < 8; ++size) {
    std::string seen;
    TextLines lines([&](const TextLine& line) {
      seen += text("{} {}{}", line.number, line.text, line.is_ended ? "|" : "");
      return Status();
    });
    for (size_t i = 0; i < contents.size(); i += size) must(lines.add(contents.substr(i, size)));
    must(lines.finish());
    EXPECT_EQ(seen, "1 one|2 |3 😀|4 last");
  }
}

TEST(ProblemList, SkipsARowThatCannotBeRunAndSaysWhy) {
  constexpr std::pair<std::string_view, std::string_view> kRows[] = {
      {"GemmTunableOp_Float8_e4m3fnuz_NN,nn_1_2_3", "only AMD's GPUs"},
      {"Gemm,nn_4_5_6_ld_4_6_4", "it names no operation"},
      {"GemmTunableOp_float_NN,nn_4_5_6_ld_4", "it is cut off"},
      {"hipblaslt-bench -m 9 -n 8 -k 7 --lda 3", "lda is 3, and must be at least 9"},
      {"hipblaslt-bench -m $M -n 8 -k 7", "m is '$M'"},
      {"hipblaslt-bench -m 9 -n 8 -k 7 --gradient", "cannot run --gradient"},
      {"hipblaslt-bench --api_method c -m 9 -n 8 -k 7 --lda 9 --ldc 9", "seems cut off"},
      {"rocblas-bench -f trsm -m 9 -n 8", "its function is trsm"}};
  for (const auto& [row, reason] : kRows) {
    const std::string result = read(text("GemmTunableOp_float_NN,nn_1_2_3\n{0}\n{0}\n", row));
    EXPECT_TRUE(result.starts_with("1x2x3 NN f32;\nf, line 2 and 1 more: it is skipped: "))
        << result;
    EXPECT_NE(result.find(reason), std::string::npos) << result;
  }
  EXPECT_EQ(read("m,n,k\n1,2\n1,2,3\n"),
            "1x2x3 NN f32;\nf, line 2: it is skipped: it is cut off before k");
}

TEST(ProblemList, WarnsOfWhatItLeavesOutOrAssumes) {
  EXPECT_EQ(read("hipblaslt-bench -m 1 -n 2 --tranA T --amaxD --scaleD 0\n"),
            "1x2x128 NN f16;\nf, line 1: it has no -k, whose default is 128\n"
            "f, line 1: it is timed without --amaxD\n"
            "f, line 1: it is timed without --tranA, which is not known");
}

TEST(ProblemList, ALoggedLineThatIsCutAnywhereIsNeverAnotherProblemInSilence) {
  for (
      const std::string_view line :
      {"hipblaslt-bench --api_method c -m 128 -n 87 -k 256 --lda 256 --ldb 256 --ldc 128 --transA "
       "T "
       "--a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r --compute_type f32_r"sv,
       "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_Half_TN,tn_16_32_64_ld_64_64_16_rw_1_bias_Half"sv,
       "- { function: matmul, M: 96, N: 128, K: 64, transA: T, a_type: bf16_r }"sv}) {
    const std::string whole = read(line);
    for (size_t size = 1; size < line.size(); ++size) {
      const std::string cut = read(line.substr(0, size));
      EXPECT_TRUE(cut.starts_with(whole) || cut.starts_with("error: ")) << size << " " << cut;
    }
  }
}

TEST(ProblemList, NamesTheLineAndTheCauseOfAnError) {
  constexpr std::pair<std::string_view, std::string_view> kFiles[] = {
      {"", "f has no header line with columns m, n and k, and is in no other known format"},
      {"m,n\n1,2", "f, line 1: there is no column k"},
      {"m,n,k,bacth\n1,2,3,4", "f, line 1: column 'bacth'"},
      {"m,n,k\n1,2,3\n1,2,", "f, line 3: k is ''"},
      {"m,n,k\n1,2,3\n#REF!,2,3", "f, line 3: m is '#REF!'"},
      {"m,n,k,name\n1,2,3,\"a\n4,5,6,b\n", "f, line 2: it has a quote that is never closed"},
      {"m;n;k\n4.096;2;3", "f, line 2: m is '4.096'"},
      {"m,n,k\n4,096,2,3", "f, line 2: '3' is under no column name"},
      {"group,m,n,k\na,1,2,3\nb,4,5,6\nTotal,5,7,9", "f, line 4: it is the total"},
      {"m,n,k,type\n1,2,3,f8", "f, line 2: it is skipped: type is 'f8'"},
      {"hipblaslt-bench -m 1 -n 2 -k 3 \\\n", "f, line 1: it is skipped: it is cut off"}};
  for (const auto& [contents, start] : kFiles)
    EXPECT_TRUE(read(contents).starts_with(text("error: {}", start))) << read(contents);
}

TEST(ProblemList, StopsAtItsLimit) {
  bench::ProblemListReader reader("f");
  Status status = reader.read({1, "m,n,k", true});
  size_t rows = 0;
  while (status.ok() && rows < 200'000) status = reader.read({2, text("{},1,1", ++rows), true});
  EXPECT_EQ(rows, bench::ProblemListReader::kMostProblems + 1);
}

}  // namespace
}  // namespace tg::testing
