# Compares the train and test losses in two logs of `caffe train`; fails unless they agree.
#
#   awk -v tolerance=1e-3 -v finest=1e-3 -f compare_losses.awk REFERENCE_LOG LOG
#
# The reference must move by ten times the finest tolerance that it is used with.

function abs(x) { return x < 0 ? -x : x }

function fail(message) {
  print message
  exit 1
}

/ iters\), loss = / || /Test net output #[0-9]+: loss = / {
  value = $0
  sub(/ \(\* .*/, "", value)
  sub(/.*loss = /, "", value)
  which = FILENAME == ARGV[1] ? "expected" : "actual"
  loss[which, ++count[which]] = value
}

END {
  n = count["expected"] + 0
  if (n == 0 || n != count["actual"]) fail(count["actual"] + 0 " losses, but " n " expected")
  for (i = 1; i <= n; ++i) {
    expected = loss["expected", i]
    actual = loss["actual", i]
    # Awks differ on what "nan" is as a number.
    if (expected !~ /^[0-9]/ || actual !~ /^[0-9]/) fail("loss " i " is " actual ", not " expected)
    scale = expected + 0 > 1 ? expected : 1
    error = abs(actual - expected) / scale
    if (error > tolerance + 0) fail("loss " i " is " actual ", not " expected)
    if (error > worst) worst = error
    if (abs(expected - loss["expected", 1]) > 10 * finest * scale) moved = 1
  }
  if (!moved) fail("the reference's loss hardly moves, so agreement shows nothing")
  printf "%d losses within %.1e\n", n, worst
}
