from datetime import date, timedelta


def weekday(day: date) -> str:
    """The day of the week."""
    return day.strftime("%A")


def days_between(start: date, end: date) -> int:
    """How many days lie between two dates."""
    return abs((end - start).days)


def add_days(day: date, days: int) -> str:
    """The date some days later."""
    return str(day + timedelta(days))
