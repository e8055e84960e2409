set.seed(0)
a <- matrix(sample(-3:3, 60000, TRUE), 300) + 0
b <- matrix(sample(-3:3, 2400, TRUE), 200) + 0
z <- a + 1i * a[300:1, ]
print(c(sum(a %*% b), sum(crossprod(a)), sum(tcrossprod(b)), sum(a %*% b[, 1])))
print(sum(z %*% b))
print(round(coef(lm(mpg ~ wt + hp, mtcars)), 6))
print(round(prcomp(a)$sdev[1:3], 6))
