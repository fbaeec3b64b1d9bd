# Writes panels.json: generated rows, and what fixest and AER make of them.
# Run in this folder: Rscript panels.R. It needs fixest 0.14, AER, sandwich and jsonlite.
suppressMessages({library(fixest); library(AER); library(jsonlite)})
setFixest_notes(FALSE)
set.seed(1)

rows <- expand.grid(year = 2001:2008, worker = 1:45)
rows <- rows[runif(nrow(rows)) < 0.9, ]
rows <- rbind(rows, data.frame(year = 2002:2004, worker = 46:48))  # singletons
n <- nrow(rows)
rows$firm <- (rows$worker + 3 * rbinom(n, 2, 0.3)) %% 14
rows$town <- rows$worker %/% 4
rows$g <- sample(c("a", "b", "c"), n, TRUE)
for (name in c("x", "z1", "z2", "z3", "t", "u")) rows[[name]] <- round(rnorm(n), 4)
rows$w <- round(runif(n, 0.5, 3), 2)
rows$d1 <- round(with(rows, z1 + 0.5 * z2 + x + u + sin(worker) + rnorm(n)), 4)
rows$d2 <- round(with(rows, z3 - z2 + 0.5 * u + cos(firm) + rnorm(n)), 4)
rows$y <- round(with(rows, x + d1 - d2 + sin(worker) + firm / 5 + (1 + abs(x)) * u), 4)

errors <- list(
  classical = "iid", hc1 = "hetero", worker = ~worker, firm = ~firm, town = ~town,
  `worker+year` = ~worker + year, `firm+town` = ~firm + town, dk = DK(2) ~ year
)
formulas <- c(
  "y ~ x + d1 | worker", "y ~ x + g | worker + year", "y ~ x * z1 | worker + firm + year",
  "y ~ x | town^year + firm", "y ~ x | firm[t] + year", "y ~ x | year + firm[[t]]",
  "y ~ x | firm[t, z1]", "y ~ x | d1 ~ z1", "y ~ x | d1 + d2 ~ z1 + z2 + z3",
  "y ~ x | worker + year | d1 ~ z1 + z2", "y ~ 1 | worker + firm | d1 + d2 ~ z1 + z2 + z3"
)
named <- function(values) as.list(setNames(values, sub("^fit_", "", names(values))))
by_fixest <- list()
for (formula in formulas) for (weighted in c(FALSE, TRUE)) {
  fit <- feols(as.formula(formula), rows, weights = if (weighted) ~w, fixef.tol = 1e-11)
  by_fixest[[length(by_fixest) + 1]] <- list(
    formula = formula, weighted = weighted, nobs = nobs(fit), coef = named(coef(fit)),
    r2 = unname(r2(fit, c("r2", "ar2", "wr2"))),
    stderr = lapply(errors, function(kind) named(se(fit, vcov = kind, vcov_fix = FALSE)))
  )
}

# Each is our formula, and then AER's.
pairs <- list(
  c("y ~ x | d1 ~ z1 + z2", "y ~ x + d1 | x + z1 + z2"),
  c("y ~ x + g | d1 + d2 ~ z1 + z2 + z3", "y ~ x + g + d1 + d2 | x + g + z1 + z2 + z3"),
  c("y ~ x | d1 + d1:x ~ z1 + z1:x + g", "y ~ x + d1 + d1:x | x + z1 + z1:x + g"),
  c("y ~ x - 1 | d1 ~ z1 + z2", "y ~ x + d1 - 1 | x + z1 + z2 - 1"),
  c("y ~ x | firm + year | d1 ~ z1 + z2",
    "y ~ x + d1 + factor(firm) + factor(year) | x + z1 + z2 + factor(firm) + factor(year)")
)
by_aer <- lapply(pairs, function(pair) {
  fit <- ivreg(as.formula(pair[2]), data = rows)
  kinds <- c(hc0 = "HC0", hc1 = "HC1", hc2 = "HC2", hc3 = "HC3")
  robust <- summary(fit, diagnostics = TRUE, vcov = function(each) vcovHC(each, "HC1"))
  list(
    formula = pair[1], coef = named(coef(fit)), r2 = summary(fit)$r.squared,
    stderr = c(
      list(classical = named(sqrt(diag(vcov(fit))))),
      lapply(kinds, function(kind) named(sqrt(diag(vcovHC(fit, kind))))),
      list(hac = named(sqrt(diag(NeweyWest(fit, lag = 3, prewhite = FALSE)))))
    ),
    tests = list(
      classical = unname(summary(fit, diagnostics = TRUE)$diagnostics),
      hc1 = unname(robust$diagnostics)
    )
  )
})
rownames(rows) <- NULL
write_json(
  list(rows = as.list(rows), fixest = by_fixest, aer = by_aer), "panels.json",
  digits = 13, auto_unbox = TRUE, na = "null"
)
