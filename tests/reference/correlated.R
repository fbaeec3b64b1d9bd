# Writes correlated.json: the values of lme4, lmerTest, emmeans and nlme for generated designs.
# From the project's root:
#   python tests/correlated_designs.py FOLDER && Rscript tests/reference/correlated.R FOLDER
# With "examples" after the folder, it writes R's own data sets there instead, with their values.
suppressMessages({library(lmerTest); library(nlme); library(emmeans)})
folder <- commandArgs(TRUE)[1]
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11, maxfun = 1e5), calc.derivs = FALSE)

mixed <- function(formula, d, reml, weights = NULL, answers = FALSE) {
  arguments <- list(as.formula(formula), d, REML = reml, weights = weights, control = tight)
  m <- suppressMessages(suppressWarnings(do.call(lmer, arguments)))
  table <- unname(coef(summary(m)))
  effects <- as.data.frame(ranef(m))
  found <- list(
    loglik = c(logLik(m)), coef = table[, 1], stderr = table[, 2], df = table[, 3],
    variances = sort(as.data.frame(VarCorr(m))$vcov), singular = isSingular(m),
    effects = sum(abs(effects$condval)), deviations = sum(effects$condsd),
    fitted = unname(fitted(m)[1:2])
  )
  if (!answers) return(found)
  means <- suppressMessages(emmeans(m, "f", lmer.df = "satterthwaite", data = d))
  differences <- summary(pairs(means), infer = TRUE)
  c(found, list(
    anova = unname(as.matrix(anova(m, type = 3)[, 4:5])),
    means = unname(as.matrix(summary(means)[, 2:4])),
    pairs = unname(as.matrix(differences[, c("estimate", "SE", "df", "upper.CL", "p.value")]))
  ))
}

series <- function(formula, d, method, form, weights = NULL) {
  fits <- lapply(c(-0.5, 0.5), function(start) {
    # With gaps, corAR1 cannot leave a start of 0.
    gls(as.formula(formula), d, corARMA(start, form, p = 1), weights, method = method,
        control = glsControl(msTol = 1e-14, tolerance = 1e-12, .relStep = 1e-4))
  })
  m <- fits[[which.max(sapply(fits, logLik))]]
  list(
    loglik = c(logLik(m)), bic = BIC(m), coef = unname(coef(m)), sigma = m$sigma,
    stderr = unname(sqrt(diag(vcov(m)))), rho = unname(intervals(m)$corStruct[1, ]),
    f = anova(m)[-1, 2]
  )
}

if (length(commandArgs(TRUE)) > 1) {
  examples <- c(
    sleepstudy = "Reaction ~ Days + (Days | Subject)", sleepstudy = "Reaction ~ Days + (Days || Subject)",
    Dyestuff = "Yield ~ 1 + (1 | Batch)", Dyestuff2 = "Yield ~ 1 + (1 | Batch)",
    Penicillin = "diameter ~ 1 + (1 | plate) + (1 | sample)", Pastes = "strength ~ 1 + (1 | batch/cask)",
    cake = "angle ~ recipe * temp + (1 | recipe:replicate)", Orthodont = "distance ~ age + (age | Subject)",
    Machines = "score ~ Machine + (0 + Machine | Worker)", Oats = "yield ~ nitro + (1 | Block/Variety)",
    InstEval = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
  )
  values <- Map(function(name, formula) {
    write.csv(get(name), file.path(folder, paste0(name, ".csv")), row.names = FALSE)
    c(list(data = name, formula = formula), mixed(formula, as.data.frame(get(name)), TRUE))
  }, names(examples), examples)
  huron <- data.frame(level = c(LakeHuron), year = c(time(LakeHuron)))
  write.csv(huron, file.path(folder, "huron.csv"), row.names = FALSE)
  write.csv(Ovary, file.path(folder, "Ovary.csv"), row.names = FALSE)
  values <- list(
    mixed = unname(values), huron = series("level ~ year", huron, "ML", ~year),
    Ovary = series("follicles ~ sin(6.2832 * Time) + cos(6.2832 * Time)", Ovary, "REML", ~ 1 | Mare)
  )
  jsonlite::write_json(values, file.path(folder, "examples.json"), digits = I(12), auto_unbox = TRUE)
} else {
  cases <- read.csv(file.path(folder, "cases.csv"))
  values <- lapply(split(cases, cases$name), function(case) {
    d <- read.csv(file.path(folder, paste0(case$name, ".csv")), stringsAsFactors = TRUE)
    weighted <- case$weights == "w"
    if (startsWith(case$name, "series")) {
      d <- transform(d[order(d$unit, d$year), ], v = 1 / w)
      return(series(case$formula, d, toupper(case$method), ~ year | unit, if (weighted) varFixed(~v)))
    }
    mixed(case$formula, d, case$method == "reml", if (weighted) d$w, grepl("f * t", case$formula, fixed = TRUE))
  })
  lines <- sapply(values, jsonlite::toJSON, digits = I(10), auto_unbox = TRUE)
  text <- paste0('"', names(values), '": ', lines, collapse = ",\n")
  writeLines(c("{", text, "}"), "tests/reference/correlated.json")
}
