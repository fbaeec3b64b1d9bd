# Writes formulas.json: R's model matrices and fits for generated formulas on simulated rows.
#   Rscript tests/reference/formulas.R > tests/reference/formulas.json
library(jsonlite)
set.seed(1)
n <- 150
rows <- data.frame(
  y = round(rnorm(n, 20, 3), 2), x = round(rnorm(n, 5), 2), z = round(runif(n, 1, 9), 2),
  u = sample(1:12, n, TRUE), w = round(runif(n, 0.5, 3), 1), k = sample(c(2, 10, 30), n, TRUE),
  a = sample(c("p", "q"), n, TRUE), b = sample(c("low", "mid", "top"), n, TRUE),
  flag = runif(n) > 0.5
)
center <- function(x) x - mean(x)
# At most one spelling of each column, so that any aliasing comes from the structure alone.
spellings <- list(
  c("x", "x", "center(x)", "scale(x)", "poly(x, 2)", "I(x^2)", "sin(x)", "I(x > 5)"),
  c("z", "z", "log(z)", "sqrt(z)", "poly(z, 2, raw = TRUE)", "I(1/z - 2)", "log1p(z)"),
  c("u", "log2(u)", "abs(u - 6)", "exp(u/10)", "cos(u)", "log10(u)"),
  "a", "b", "flag", "factor(k)"
)
grow <- function(atoms, depth) {
  if (depth == 0 || runif(1) < 0.15) return(sample(atoms, 1))
  if (runif(1) < 0.12) return(sprintf("(%s)^%d", paste(sample(atoms, 3), collapse = " + "), sample(2:3, 1)))
  sign <- sample(c("+", ":", "*", "/"), 1, prob = c(4, 3, 2, 1))
  sprintf(if (runif(1) < 0.5) "(%s %s %s)" else "%s %s %s", grow(atoms, depth - 1), sign, grow(atoms, depth - 1))
}
describe <- function(text, weighted) {
  formula <- as.formula(text)
  matrix <- model.matrix(formula, rows)
  if (ncol(matrix) > 30 || ncol(matrix) == 0) return(NULL)
  environment(formula) <- environment()
  fit <- if (weighted) lm(formula, rows, weights = w) else lm(formula, rows)
  list(
    formula = unbox(text), weighted = unbox(weighted), names = colnames(matrix),
    probe = as.vector(sin(1:n) %*% matrix), coef = unname(coef(fit)),
    stderr = unname(sqrt(diag(vcov(fit)))), first_fitted = unname(fitted(fit)[1:2]),
    statistics = c(sigma(fit), logLik(fit), AIC(fit), BIC(fit)),
    r2 = if (is.null(fit$offset)) c(summary(fit)$r.squared, summary(fit)$adj.r.squared) else numeric()
  )
}
fixed <- c(
  "y ~ 1", "y ~ .", "log(y) ~ . - w", "y ~ -1 + a:b", "y ~ 0 + x:a + b", "y ~ a:b", "y ~ b/x - 1",
  "y ~ x + offset(z)", "y ~ x + offset(x) + a", "y ~ 0 + b + offset(log(z))", "y ~ 0 + x + 1",
  "y ~ poly(x, 4) * a", "y ~ x:poly(x, 2)", "y ~ b:a + a", "y ~ (x + a + b)^2 - a:b", "I(y/z) ~ x - 0",
  "y ~ x * z * u", "y ~ x + center(x) + x:z", "y ~ 0 + poly(z, 3, raw = TRUE)", "y ~ (a + b)/x"
)
cases <- lapply(seq_along(fixed), function(i) describe(fixed[i], i %% 4 == 0))
while (length(cases) < 400) {
  atoms <- sapply(sample(spellings, 4), sample, 1)
  ending <- sample(c("", " - 1", " + 0", paste(" -", atoms[1])), 1, prob = c(6, 2, 1, 2))
  case <- describe(paste0("y ~ ", grow(atoms, sample(2:3, 1)), ending), runif(1) < 0.3)
  if (!is.null(case)) cases[[length(cases) + 1]] <- case
}
lines <- sapply(cases, toJSON, digits = I(12), na = "null")
cat('{"rows":', toJSON(as.list(rows), digits = NA), ',\n"cases":[\n', paste(lines, collapse = ",\n"), "\n]}\n", sep = "")
