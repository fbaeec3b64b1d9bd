# Writes answers.json: R's values for splines, lags, row functions, contrasts, means and slopes.
# From the project's root: Rscript tests/reference/answers.R
# It needs emmeans, car, marginaleffects, fixest, sandwich and jsonlite, and ../shared/data.
suppressMessages({
  library(splines); library(emmeans); library(marginaleffects); library(fixest)
})
set.seed(14)
real <- function(name, ...) {
  read.csv(file.path("../shared/data/real", paste0(name, ".csv")), na.strings = c("", "NA"), ...)
}

unbalanced <- function(n) {
  pick <- function(levels) sample(levels, n, TRUE, runif(length(levels)) + 0.3)
  d <- data.frame(
    a = pick(c("a1", "a2", "a3", "a4")), b = pick(c("b1", "b2", "b3")), c = pick(c("no", "yes")),
    x = round(rgamma(n, 3) + 0.2, 2), z = round(rnorm(n), 2), d = rbinom(n, 1, 0.3),
    dose = pick(c(5, 20)), w = round(runif(n, 0.5, 3), 1), unit = sample(25, n, TRUE),
    day = format(as.Date("2023-11-20") + sample(500, n, TRUE))
  )
  d$q <- round(d$z + rnorm(n), 2)
  d$y <- round(sqrt(d$x) * (1 + (d$a == "a2")) + d$z * (d$b == "b3") + d$d + rnorm(n), 2)
  d
}
first <- unbalanced(150)
first$x[c(7, 30)] <- NA
first$y[11] <- NA
gap <- subset(unbalanced(120), !(a == "a2" & b == "b3"))
panel <- expand.grid(year = 2001:2010, unit = 1:12)
panel$treated <- as.numeric(panel$unit > 7)
panel$x <- round(rnorm(120), 2)
panel$y <- round(panel$x + panel$treated * pmax(panel$year - 2005, 0) + rnorm(120), 2)
panel <- panel[-c(4, 25, 26, 70, 111), ]
panel <- panel[sample(nrow(panel)), ]
generated <- list(first = first, second = unbalanced(90), gap = gap, panel = panel)
tables <- c(generated, sapply(c("penguins", "auto_mpg", "grunfeld", "engel"), real, simplify = FALSE))

year <- function(day) as.numeric(format(as.Date(day), "%Y"))
month <- function(day) as.numeric(format(as.Date(day), "%m"))
weekday <- function(day) as.numeric(format(as.Date(day), "%u"))

fitted_in_r <- function(data, formula, options = list()) {
  rows <- tables[[data]]
  rows[] <- lapply(rows, function(x) if (is.character(x)) factor(x) else x)
  assign("rows", rows, globalenv())
  arguments <- list(as.formula(formula, globalenv()), quote(rows))
  if (!is.null(options$weights)) arguments$weights <- str2lang(options$weights)
  if (!is.null(options$where)) arguments$subset <- str2lang(options$where)
  do.call("lm", arguments)
}
covariance <- function(model, options) {
  if (identical(options$se, "hc3")) return(sandwich::vcovHC(model, "HC3"))
  if (!is.null(options$cluster)) {
    return(sandwich::vcovCL(model, reformulate(options$cluster), type = "HC1"))
  }
  vcov(model, complete = FALSE)
}
degrees <- function(model, options) {
  if (is.null(options$cluster)) df.residual(model) else length(unique(rows[[options$cluster]])) - 1
}
case <- function(.data, .formula, .options, ...) {
  c(list(data = .data, formula = .formula, options = .options), list(...))
}

# Formulas. R takes knots before it drops rows, so it is given just the rows that are used.
formula_case <- function(data, formula, along = NULL, options = list(), in_r = formula) {
  whole <- tables[[data]]
  if (grepl("ns\\(|bs\\(", formula)) {
    used <- complete.cases(whole[all.vars(as.formula(in_r))])
    if (!is.null(options$where)) used <- used & eval(str2lang(options$where), whole) %in% TRUE
    tables[[data]] <<- whole[used, ]
  }
  model <- fitted_in_r(data, in_r, options)
  tables[[data]] <<- whole
  found <- case(data, formula, options, coef = unname(coef(model)), nobs = nobs(model),
                stderr = unname(sqrt(diag(vcov(model)))))
  if (is.null(along)) return(found)
  new <- rows[rep(1, 9), ]
  ends <- range(rows[[along]])
  new[[along]] <- ends[1] + diff(ends) * c(-0.5, -0.01, 0, 0.13, 0.5, 0.9, 1, 1.01, 2)
  if (grepl("log", formula)) new <- new[new[[along]] > 0, ]
  c(found, list(along = along, at = new[[along]],
                predictions = unname(suppressWarnings(predict(model, new)))))
}
formulas <- list(
  formula_case("auto_mpg", "mpg ~ ns(horsepower, df=4)", "horsepower"),
  formula_case("auto_mpg", "mpg ~ bs(weight, df=6) + origin", "weight"),
  formula_case("auto_mpg", "mpg ~ ns(weight, 3) * origin", "weight"),
  formula_case("auto_mpg", "mpg ~ ns(weight, 2):ns(horsepower, 2)", "weight"),
  formula_case("auto_mpg", "mpg ~ ns(cylinders, df=2)", "cylinders"),
  formula_case("auto_mpg", "mpg ~ weight + ns(weight, 3)"),
  formula_case("engel", "foodexp ~ ns(log(income), df=5)", "income"),
  formula_case("engel", "foodexp ~ bs(income, knots=c(600, 900), degree=2)", "income"),
  formula_case("engel", "foodexp ~ bs(income, df=4, degree=1)", "income"),
  formula_case("engel", "foodexp ~ 0 + bs(income, df=5, intercept=TRUE)", "income"),
  formula_case("engel", "foodexp ~ 0 + ns(income, df=4, intercept=TRUE)", "income"),
  formula_case("engel", "foodexp ~ ns(income, df=1)", "income"),
  formula_case("engel", "foodexp ~ ns(income, df=3, Boundary.knots=c(500, 2000))", "income"),
  formula_case("engel", "foodexp ~ bs(income, knots=900, Boundary.knots=c(500, 2000))", "income"),
  formula_case("penguins", "body_mass_g ~ sex + ns(flipper_length_mm, df=4)", "flipper_length_mm"),
  formula_case("first", "y ~ ns(x, 3)", "x", list(where = "z > -0.5", weights = "w")),
  formula_case("first", "y ~ z", NULL, list(weights = "1 / w^2")),
  formula_case("first", "y ~ cut(x, c(0, 2, 4, Inf))"),
  formula_case("first", "y ~ cut(x, breaks=c(1, 2.5, 4, 6), right=FALSE, include.lowest=TRUE)"),
  formula_case("first", "y ~ ifelse(is.na(x), 0, x) + is.na(x)"),
  formula_case("first", "y ~ ifelse(z > 0, x, -z) + pmin(z, 0.3) + pmax(z, q, 0)"),
  formula_case("first", "y ~ I(a %in% c('a1', 'a3')) + I(unit %% 4) + I(z %% 0.5) + I(unit %/% 7)"),
  formula_case("first", "y ~ floor(z) + round(x) + round(q, 1) + asinh(z) + ceiling(q)"),
  formula_case("first", "y ~ year(day) + factor(month(day)) + weekday(day)"),
  formula_case("first", "y ~ as.factor(dose) + as.numeric(z > 0) + relevel(a, ref='a3')"),
  formula_case("first", "y ~ C(a, Treatment('a2')) + np.log(x) + Q('z')", NULL, list(),
               "y ~ relevel(a, 'a2') + log(x) + z"),
  formula_case("first", "y ~ C(a, Sum) * C(b, Sum)", NULL, list(), "y ~ C(a, sum) * C(b, sum)"),
  formula_case("first", "y ~ C(a, contr.helmert) * x + C(b, contr.poly)"),
  formula_case("second", "y ~ C(a, contr.poly) * b + C(c, contr.sum):z"),
  formula_case("second", "y ~ 0 + C(a, contr.sum) + C(b, contr.sum)"),
  formula_case("second", "y ~ C(a, contr.sum) / C(b, contr.helmert)"),
  formula_case("gap", "y ~ C(a, contr.sum) * C(b, contr.sum)")
)

panel_case <- function(data, formula, in_r, time, by, cluster = NULL) {
  model <- feols(as.formula(in_r), tables[[data]], panel.id = c(by, time), notes = FALSE,
                 vcov = if (is.null(cluster)) "iid" else reformulate(cluster))
  options <- if (grepl("lag|lead|diff", formula)) list(time = time, by = by) else list()
  options$cluster <- cluster
  case(data, formula, options, coef = unname(coef(model)), nobs = nobs(model),
       stderr = as.vector(se(model)))
}
formulas <- c(formulas, list(
  panel_case("grunfeld", "invest ~ lag(invest) + lag(value, 0:2)",
             "invest ~ l(invest) + l(value, 0:2)", "year", "firm"),
  panel_case("grunfeld", "diff(log(invest)) ~ lead(value, 2) | firm",
             "d(log(invest)) ~ f(value, 2) | firm", "year", "firm", "firm"),
  panel_case("panel", "diff(y) ~ diff(x) + lag(x, 2) + lead(x)", "d(y) ~ d(x) + l(x, 2) + f(x)",
             "year", "unit"),
  panel_case("panel", "y ~ x + i(year, treated, ref=2005) | unit + year",
             "y ~ x + i(year, treated, ref=2005) | unit + year", "year", "unit", "unit"),
  panel_case("panel", "y ~ i(year, ref=c(2001, 2005)) + x", "y ~ i(year, ref=c(2001, 2005)) + x",
             "year", "unit")
))

columns <- function(table, estimate) {
  list(estimate = table[[estimate]], std_error = table$SE, p_value = table$p.value,
       conf_low = table$lower.CL, conf_high = table$upper.CL)
}
means_case <- function(data, formula, factors, by = NULL, at = list(), options = list(),
                       control = NULL) {
  model <- fitted_in_r(data, formula, options)
  grid <- suppressMessages(emmeans(model, factors, by = by, at = at, nesting = NULL,
                                   vcov. = covariance(model, options), df = degrees(model, options)))
  shown <- function(x, ...) summary(x, infer = TRUE, ...)
  adjusted <- function(method) columns(shown(pairs(grid), adjust = method), "estimate")
  found <- case(data, formula, options, factors = factors, by = by, at = at,
                means = columns(shown(grid), "emmean"),
                labels = as.character(summary(pairs(grid))$contrast),
                pairs = sapply(c("tukey", "holm", "bonferroni", "none"), adjusted, simplify = FALSE))
  if (is.null(control)) return(found)
  against <- contrast(grid, "trt.vs.ctrl", ref = control)
  c(found, list(control = control, against = columns(shown(against, adjust = "mvt"), "estimate")))
}
mass <- "body_mass_g ~ species * sex + ns(flipper_length_mm, knots=c(190, 210), Boundary.knots=c(170, 235))"
means <- list(
  means_case("penguins", "body_mass_g ~ species * sex + flipper_length_mm", "species", control = "Gentoo"),
  means_case("penguins", mass, "species", "sex", list(flipper_length_mm = 200)),
  means_case("penguins", mass, "sex", "species"),
  means_case("penguins", "bill_length_mm ~ species * island", "species"),
  means_case("auto_mpg", "mpg ~ origin * log(weight) + poly(acceleration, 2) + horsepower", "origin"),
  means_case("auto_mpg", "mpg ~ factor(cylinders) + origin + weight", "cylinders"),
  means_case("first", "y ~ a * b + log(x) + d", "a", "b", control = "a2"),
  means_case("first", "y ~ a * b * c + z", c("a", "c")),
  means_case("first", "y ~ a * dose + b * d + c + sqrt(x)", "a", control = "a1"),
  means_case("first", "y ~ a * x + I(x^2) + b", "x", "a", list(x = c(1, 3, 6))),
  means_case("first", "y ~ a * x + b", "a", NULL, list(x = c(1, 3), b = c("b1", "b3"))),
  means_case("first", "y ~ a * b + x + log(w)", "b", options = list(weights = "w")),
  means_case("first", "y ~ a * z + dose", "dose", options = list(where = "b != 'b2'")),
  means_case("second", "y ~ a * b + x", "a", options = list(se = "hc3"), control = "a4"),
  means_case("second", "y ~ a + b * z", "b", options = list(cluster = "unit")),
  means_case("second", "y ~ 0 + a:b + z", "b", "a"),
  means_case("gap", "y ~ a * b + x", "a"),
  means_case("gap", "y ~ a * b + x", "a", "b"),
  means_case("gap", "y ~ a * b", c("a", "b"))
)

anova_case <- function(data, formula, options = list()) {
  before <- base::options(contrasts = c("contr.sum", "contr.poly"))
  on.exit(base::options(before))
  model <- fitted_in_r(data, formula, options)
  table <- if (is.null(options$se)) car::Anova(model, type = 3) else
    suppressMessages(car::Anova(model, type = 3, vcov. = covariance(model, options)))
  table <- table[!rownames(table) %in% c("(Intercept)", "Residuals"), ]
  case(data, formula, options, df = table$Df, f = table[[grep("^F", names(table))]],
       p = table[["Pr(>F)"]], sum_sq = table[["Sum Sq"]])
}
anova <- list(
  anova_case("penguins", "body_mass_g ~ species * sex"),
  anova_case("penguins", "body_mass_g ~ species * sex + species * flipper_length_mm"),
  anova_case("auto_mpg", "mpg ~ origin * poly(weight, 2) + model_year"),
  anova_case("first", "y ~ b * c * factor(dose)"),
  anova_case("first", "y ~ a * b + factor(dose) * z", list(weights = "w")),
  anova_case("first", "y ~ a / b + x"),
  anova_case("second", "y ~ a * c + x", list(se = "hc3"))
)

estimate_case <- function(data, formula, expression, in_r, options = list()) {
  model <- fitted_in_r(data, formula, options)
  b <- setNames(coef(model), paste0("b", seq_along(coef(model))))
  found <- car::deltaMethod(b, in_r, vcov. = covariance(model, options))
  case(data, formula, options, expression = expression, estimate = found$Estimate, std_error = found$SE)
}
curved <- "mpg ~ horsepower + I(horsepower^2) + origin"
estimates <- list(
  estimate_case("auto_mpg", curved, "-horsepower / (2 * I(horsepower^2))", "-b2 / (2 * b3)"),
  estimate_case("auto_mpg", curved, "origin[usa] - origin[T.japan] + 1", "b5 - b4 + 1"),
  estimate_case("auto_mpg", curved, "100 * (exp(origin[usa] / 10) - 1)", "100 * (exp(b5 / 10) - 1)",
                list(se = "hc3")),
  estimate_case("second", "y ~ I(x - 3) * z + d", "z:I(x-3) * d + sqrt(I(x-3))^3 - log(d)",
                "b5 * b4 + sqrt(b2)^3 - log(b4)", list(cluster = "unit")),
  estimate_case("second", "y ~ x + d", "x^d / (1 - Intercept)", "b2^b3 / (1 - b1)")
)

slopes_case <- function(data, formula, predictor, by = NULL, at = list(), options = list()) {
  has_parts <- grepl("|", formula, fixed = TRUE)
  model <- if (has_parts) feols(as.formula(formula), tables[[data]], vcov = "iid", notes = FALSE) else
    fitted_in_r(data, formula, options)
  used <- if (has_parts) tables[[data]][obs(model), ] else rows[rownames(model.frame(model)), ]
  used[names(at)] <- at
  found <- suppressWarnings(avg_slopes(
    model, newdata = used, variables = predictor, by = if (is.null(by)) TRUE else by,
    vcov = if (has_parts) vcov(model) else covariance(model, options), numderiv = "richardson"))
  if (!is.null(found$contrast)) found <- found[order(found$contrast), ]
  case(data, formula, options, predictor = predictor, by = by, at = at,
       estimate = found$estimate, std_error = found$std.error)
}
slopes <- list(
  slopes_case("penguins", mass, "flipper_length_mm", "species"),
  slopes_case("penguins", mass, "species"),
  slopes_case("penguins", "body_mass_g ~ species * bill_depth_mm", "bill_depth_mm", "island"),
  slopes_case("auto_mpg", "mpg ~ log(weight) * poly(displacement, 3)", "displacement"),
  slopes_case("auto_mpg", "mpg ~ log(weight) * horsepower", "weight", "origin", list(horsepower = 90)),
  slopes_case("auto_mpg", "mpg ~ factor(cylinders) * weight", "cylinders"),
  slopes_case("first", "y ~ d * x * a + I(x / w) + exp(z * x / 9)", "x", c("a", "c")),
  slopes_case("first", "y ~ d * x + I(d * z)", "d", options = list(weights = "w")),
  slopes_case("first", "y ~ ifelse(z > 0, sqrt(x), x^2) + pmin(x, 3.333) + asinh(x):b", "x"),
  slopes_case("second", "y ~ bs(x, knots=3, Boundary.knots=c(0, 12)) * c", "x", options = list(se = "hc3")),
  slopes_case("second", "y ~ a * z", "a", "b", options = list(cluster = "unit")),
  slopes_case("second", "y ~ x * z + I(x^2) | unit", "x"),
  slopes_case("second", "y ~ x + I(x^2) + a | z ~ q", "x")
)

jsonlite::write_json(
  list(tables = lapply(generated, as.list), formulas = formulas, means = means, anova = anova,
       estimates = estimates, slopes = slopes),
  "tests/reference/answers.json", digits = 13, auto_unbox = TRUE, na = "null", null = "null")
