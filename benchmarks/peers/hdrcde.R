# Reads x and y, and prints the warm seconds that hdrcde takes for a local log-linear estimate.
suppressMessages(library(hdrcde))
rows <- read.table(file("stdin"))
estimate <- function() {
  h <- cde.bandwidths(rows$V1, rows$V2, deg = 1, link = "log", method = 2)
  cde(rows$V1, rows$V2, deg = 1, link = "log", a = h$a, b = h$b)
}
cat(median(replicate(3, system.time(suppressWarnings(estimate()))[["elapsed"]])))
