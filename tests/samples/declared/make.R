# Writes the R files in this folder, from made-up values: Rscript make.R
visits <- data.frame(dose = c(1.5, NA, 3), arm = factor(c("b", NA, "a"), levels = c("b", "a")))
visits$number <- 1:3
visits$as_text <- as.character(c(10L, 20L, 30L))
visits$name <- c("Zo\u00eb ?", NA, "a\\b")
visits$bytes <- as.raw(1:3)
visits$waited <- as.difftime(c(36, NA, 6), units = "hours")
visits$stayed <- as.difftime(c(1, 2, 0.5), units = "weeks")
visits$seen <- as.POSIXct(c("2021-01-01 00:00", "2021-07-01 06:00", NA), tz = "Europe/Berlin")
visits$unzoned <- as.POSIXct(visits$seen, tz = "")

bytes <- as.raw(1:5)
twice <- compiler::cmpfun(function(x, ...) { for (i in 1:2) x <- x + i; x })
fit <- glm(y ~ x, poisson, data.frame(x = 1:4, y = c(1, 0, 3, 2)))
others <- list(mean, sum, new.env(), asNamespace("base"), 1i, 1:1e9, getClass("NULL"))
for (k in 1:1200) assign(paste0("v", k), k)

save(list = ls(), file = "workspace.RData", compress = "xz")
save(visits, bytes, twice, file = "version-2.RData", version = 2, compress = "xz")
save(visits, bytes, twice, file = "ascii.RData", ascii = TRUE, compress = "xz")
