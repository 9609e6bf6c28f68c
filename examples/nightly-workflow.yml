# A scheduled GitHub Actions run of the nightly regression. Copy it to .github/workflows/.
name: nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  regression:
    # Measured times are compared only on the kind of processor that stored them, so prefer a runner of your own.
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Keep AKG between runs
        uses: actions/cache@v4
        with:
          path: ~/.cache/veritune/akg
          key: akg-${{ runner.arch }}-${{ hashFiles('harness/veritune/targets/ascend/akg/toolchain.py') }}
      - name: Restore each case's history
        uses: actions/cache/restore@v4
        with:
          path: results/logs
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-
      - run: make nightly
      - name: Save the history, also of a red run
        if: always()
        uses: actions/cache/save@v4
        with:
          path: results/logs
          key: history-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        run: cat results/reports/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: reports
          path: results/reports
