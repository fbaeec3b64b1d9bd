# Writes inference.json, the values that the inference tests compare with.
#   Rscript inference.R FOLDER-OF-THE-REAL-DATA-SETS
suppressMessages({ library(sandwich); library(lmtest); library(car); library(jsonlite) })
folder <- commandArgs(TRUE)[1]

# Each set gains the weights w, a second grouping h, and `twice`, a multiple of its second column.
read <- function(name) {
  data <- read.csv(file.path(folder, paste0(name, ".csv")), check.names = FALSE,
                   sep = if (name == "winequality-red") ";" else ",", na.strings = c("", "NA"))
  row <- seq_len(nrow(data))
  data$w <- 0.5 + row %% 4
  data$h <- row %% 7
  if (is.numeric(data[[2]])) data$twice <- 2 * data[[2]]
  data
}

case <- function(name, formula, cluster, hypothesis, dropped, weighted) {
  data <- read(name)
  data <- data[complete.cases(data[all.vars(as.formula(formula))]), ]
  if (!weighted) data$w <- 1
  lm_of <- function(f) do.call(lm, list(f, data, weights = if (weighted) data$w))
  fit <- lm_of(as.formula(formula))
  full_rank <- !anyNA(coef(fit))
  n <- nobs(fit)
  slopes <- setdiff(names(na.omit(coef(fit))), "(Intercept)")
  covariances <- list(
    hc0 = vcovHC(fit, "HC0"), hc1 = vcovHC(fit, "HC1"), hc2 = vcovHC(fit, "HC2"),
    hc3 = vcovHC(fit, "HC3"),
    cluster = vcovCL(fit, cluster = data[cluster], type = "HC1"),
    two_way = vcovCL(fit, cluster = data[c(cluster, "h")], type = "HC1"),
    hac = NeweyWest(fit, lag = 3, prewhite = FALSE))
  wald <- function(v, text = slopes) linearHypothesis(fit, text, vcov. = v, singular.ok = TRUE)$F[2]
  columns <- function(table) list(df = table$Df, sum_sq = table$`Sum Sq`, f = table$`F value`)
  small <- lm_of(update(formula(fit), paste(". ~ . -", dropped)))
  terms_of <- function(model) I(gsub("`", "", attr(terms(model), "term.labels")))
  shown <- unique(round(seq(1, n, length.out = 12)))

  # lmtest's tests ignore or misapply precision weights, so they get the rows times their roots.
  root <- sqrt(data$w)
  x <- model.matrix(fit)[, !is.na(coef(fit))]
  scaled <- lm(I(root * model.response(model.frame(fit))) ~ 0 + I(root * x))
  u <- residuals(scaled)
  centred <- u - mean(u)
  moment <- function(k) mean(centred^k) / mean(centred^2)^(k / 2)
  data$f <- as.numeric(scale(fitted(fit), center = attr(terms(fit), "intercept") > 0))
  serial <- dwtest(scaled, iterations = 1000)

  list(
    data = name, formula = formula, cluster = cluster, hypothesis = hypothesis, dropped = dropped,
    weighted = weighted,
    stderr = lapply(covariances, function(v) suppressWarnings(unname(sqrt(diag(v))))),
    vcov_hc3 = unname(covariances$hc3),
    f = lapply(covariances[c("hc1", "hc3", "hac")], wald),
    test = list(classical = wald(NULL, hypothesis), hc3 = wald(covariances$hc3, hypothesis),
                cluster = wald(covariances$cluster, hypothesis)),
    sequential = columns(anova(fit)),
    type_2 = columns(suppressMessages(Anova(fit))),
    type_2_hc3 = if (full_rank) suppressMessages(Anova(fit, vcov. = covariances$hc3))$F,
    compare = list(f = anova(small, fit)$F[2], p = anova(small, fit)$`Pr(>F)`[2],
                   lr = lrtest(small, fit)$Chisq[2], sigma = sigma(small),
                   hc3 = if (full_rank) waldtest(small, fit, vcov = covariances$hc3)$F[2]),
    step = list(aic = terms_of(step(fit, list(upper = formula(fit)), trace = 0)),
                bic = terms_of(step(fit, direction = "backward", k = log(n), trace = 0))),
    vif = if (full_rank && length(slopes) > 1 && attr(terms(fit), "intercept"))
      I(unname(as.matrix(suppressMessages(vif(fit)))[, 1])),
    shown = shown - 1,
    influence = lapply(
      list(fitted = fitted, residual = residuals, leverage = hatvalues, studentized = rstudent,
           cooks_distance = cooks.distance),
      function(measure) unname(measure(fit)[shown])),
    breusch_pagan = unname(if (weighted || !attr(terms(fit), "intercept"))
      n * summary(lm(I(u^2) ~ x))$r.squared else bptest(fit)$statistic),
    reset = unname(if (weighted || !full_rank)
      anova(fit, lm_of(update(formula(fit), . ~ . + I(f^2) + I(f^3))))$F[2]
      else resettest(fit)$statistic),
    durbin_watson = unname(c(serial$statistic, serial$p.value)),
    jarque_bera = n * (moment(3)^2 / 6 + (moment(4) - 3)^2 / 24),
    press = sum(rstandard(fit, type = "predictive")^2))
}

models <- list(
  list("penguins", "body_mass_g ~ flipper_length_mm * sex + species + bill_depth_mm", "island",
       "flipper_length_mm = bill_depth_mm", "species"),
  list("auto_mpg", "mpg ~ horsepower + I(horsepower^2) + log(weight) + acceleration + origin",
       "model_year", c("horsepower = -0.2", "acceleration = 0"), "acceleration"),
  list("auto_mpg", "mpg ~ cylinders + twice + weight + horsepower + origin", "model_year",
       "weight = horsepower", "horsepower"),
  list("grunfeld", "invest ~ value + capital + year", "firm", "2*value - capital = 0.1", "year"),
  list("grunfeld", "invest ~ 0 + value + capital", "year", "value = capital", "capital"),
  list("stackloss", "STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", "WATERTEMP",
       c("AIRFLOW = WATERTEMP", "ACIDCONC = 0"), "ACIDCONC"),
  list("engel", "log(foodexp) ~ log(income) + income", "w", "income = 0", "income"),
  list("longley", "TOTEMP ~ GNP + UNEMP + ARMED", "w", "UNEMP = ARMED", "ARMED"),
  list("winequality-red", "quality ~ alcohol + sulphates + pH + chlorides + `citric acid`",
       "free sulfur dioxide", "alcohol + pH = 0", "pH"))
cases <- list()
for (model in models) for (weighted in c(FALSE, TRUE)) {
  if (model[[3]] == "w" && !weighted) next
  cases[[length(cases) + 1]] <- do.call(case, c(model, weighted))
}

panel <- read("grunfeld")
panel <- panel[order(panel$firm), ]  # vcovPL takes the last row's firm for the number of firms
pooled <- lm(invest ~ value + capital, panel)
within_firm <- unlist(tapply(residuals(pooled), panel$firm, diff))
writeLines(toJSON(list(
  versions = sapply(c("base", "sandwich", "lmtest", "car"), function(p) format(packageVersion(p))),
  panel = list(
    stderr = unname(sqrt(diag(vcovPL(pooled, cluster = ~firm, order.by = ~year, lag = 4,
                                     aggregate = FALSE, adjust = FALSE)))),
    durbin_watson = sum(within_firm^2) / deviance(pooled)),
  cases = cases), auto_unbox = TRUE, digits = I(14), na = "null", null = "null"),
  "inference.json")
