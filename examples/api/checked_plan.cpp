// A layer with a bias and a ReLU on the CPU: planned once, and checked at each launch.
#include <cmath>
#include <iostream>
#include <truegemm/truegemm.hpp>
#include <vector>

int main() try {
  truegemm_problem problem = truegemm_default_problem();
  problem.m = 64;
  problem.n = 32;
  problem.k = 128;
  problem.a.type = problem.b.type = problem.d.type = TRUEGEMM_F32;
  problem.a.order = problem.b.order = problem.d.order = TRUEGEMM_ROW_MAJOR;
  problem.bias = TRUEGEMM_PER_COLUMN;
  problem.activation = TRUEGEMM_RELU;

  truegemm_options options = truegemm_default_options();
  options.checks = TRUEGEMM_CHECKS_VERIFY;
  const truegemm::Plan plan(problem, options);

  std::vector<float> x(problem.m * problem.k, 1);
  const std::vector<float> weights(problem.k * problem.n, 0.5);
  const std::vector<float> bias(problem.n, -4);
  std::vector<float> y(problem.m * problem.n);
  truegemm_arguments arguments = truegemm_default_arguments();
  arguments.a = x.data();
  arguments.b = weights.data();
  arguments.bias = bias.data();
  arguments.d = y.data();
  plan.launch(arguments);
  std::cout << "y[0] = " << y[0] << '\n';

  x[5] = NAN;
  plan.launch(arguments);
  while (const auto finding = truegemm::poll_finding()) std::cout << finding->message << '\n';
} catch (const truegemm::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
