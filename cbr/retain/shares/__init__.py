"""A large first load: workers carry shares of the files, and the one writer stores the results."""
