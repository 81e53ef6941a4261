from tests.journals.places import journal, place  # noqa: F401
from tests.postgres import own_postgres, postgres_url  # noqa: F401
