rand("seed", 0);
a = randi([-3, 3], 300, 200);
b = randi([-3, 3], 200, 12);
z = a + i * flipud(a);
total = @(x) disp(sum(x(:)));
total(a * b); total(a' * a); total(a * b(:, 1)); total(single(a) * single(b));
total(z' * z); total(z * complex(b, b));
printf("%.6f\n", trace(expm(a(1:200, :) / 100)), norm(pinv(a) * a));
