# `clintopics serve` deploys this for you. By hand: docs/nightly.md.
name: clintopics

build:
  - prefect.deployments.steps.run_shell_script:
      id: settings
      script: sh -c 'printf %s "${CLINTOPICS_CONFIG:-$PWD/clintopics.toml}"'
      stream_output: false

# The worker imports the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /

deployments:
  - name: nightly-retrain
    description: Retrains the models on the notes as they now stand.
    entrypoint: clintopics.flows.pipeline.pipeline
    parameters:
      config: "{{ settings.stdout }}"
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE
    work_pool: &pool
      name: clintopics
      job_variables:
        env:
          PREFECT_LOGGING_EXTRA_LOGGERS: clintopics
          # Prefect starts before clintopics is imported and can switch these off itself.
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"

  - name: score-notes
    description: Applies the current models to new notes.
    entrypoint: clintopics.flows.scoring.score_notes
    parameters:
      config: "{{ settings.stdout }}"
    work_pool: *pool

  - name: compare-settings
    description: Trains and scores every combination of a grid of settings.
    entrypoint: clintopics.flows.comparison.compare
    parameters:
      config: "{{ settings.stdout }}"
    work_pool: *pool
