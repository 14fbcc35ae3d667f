# R's np by likelihood cross-validation. Prints the seconds to fit, then each test log-density.
# Usage: Rscript np.R TRAIN.csv TEST.csv
suppressMessages(library(np))
options(np.messages = FALSE)
tables <- lapply(commandArgs(TRUE), read.csv, header = FALSE)
d <- ncol(tables[[1]]) - 1
for (k in seq_len(d)) {
  if (all(tables[[1]][[k]] %in% 0:1)) {
    for (t in 1:2) tables[[t]][[k]] <- factor(tables[[t]][[k]], levels = 0:1)
  }
}
x <- lapply(tables, function(table) table[seq_len(d)])
y <- lapply(tables, function(table) table[d + 1])
began <- Sys.time()
bw <- npcdensbw(xdat = x[[1]], ydat = y[[1]], bwmethod = "cv.ml", nmulti = if (d > 1) 1 else 2)
took <- as.numeric(Sys.time() - began, units = "secs")
density <- npcdens(bw, txdat = x[[1]], tydat = y[[1]], exdat = x[[2]], eydat = y[[2]])
cat(took, log(pmax(fitted(density), 1e-300)))
