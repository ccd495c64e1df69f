"""Stated limits on input. Each is set above real use; docs/reference.md lists them."""

MAX_NAME_LENGTH = 200
MAX_ID_LENGTH = 1024
MAX_EVENT_BYTES = 256 * 1024
MAX_DEFINITION_BYTES = 900_000  # A whole experiment is one Kafka record.
MAX_ARMS = 4000  # Past it, a new arm takes the place of the one that was retired first.
MAX_REPLICATES = 1000
MAX_CLICK_WINDOW_S = 30 * 86_400
MAX_OUTCOME_WINDOW_S = 90 * 86_400
MAX_OUTCOMES = 30  # Named ones, in an experiment.
MAX_VALUE = 10_000_000
MAX_TOTAL_VALUE = 7e10  # Of an arm. In millionths, times a numeric feature, it still fits 64 bits.
MAX_CONTEXT_COLUMNS = 64  # One for each category and each numeric feature.
MAX_STATE_BYTES = 6_500_000  # An experiment's sums for one era. All eras fit one Redis string.
MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_BATCH = 10_000  # Requests in a batch select, or events in one POST.
MAX_NESTING = 32
MAX_EXCLUSIONS = 100
MAX_CANDIDATES = 10_000
MAX_SLOTS = 100
MAX_CONTEXT_BYTES = 64 * 1024  # A request's context as JSON, times the ads that repeat it.
MAX_CACHED_PROPENSITIES = (
    200_000  # Probabilities that a process keeps for eligible lists and contexts.
)
MAX_EXPERIMENTS = 1_000_000  # Archived ones included.
MAX_DEFINITIONS = 1000  # In one PUT /v1/experiments.
MAX_TEMPLATES = 1000
MAX_REASON_LENGTH = 500
MAX_LISTED_IMPRESSIONS = 100  # In one record.
MAX_HEADER_BYTES = 64 * 1024
MAX_BATCH_REPLY_BYTES = 32 * 1024 * 1024
MAX_SPEC_BYTES = 800_000  # Leaves room in the record for a verdict and the controls.
