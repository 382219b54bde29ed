version: "2"

run:
  tests: true
  # Two modules are linted in turn, perhaps beside an editor's own run.
  allow-serial-runners: true
  relative-path-mode: cfg

linters:
  default: standard
  enable:
    - gocyclo
    - godox
    - misspell
    - revive
  settings:
    gocyclo:
      min-complexity: 15
    misspell:
      # The tests of "did you mean" need the first two. The third is a program.
      ignore-rules: [adress, nmae, exportfs]

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
