"""
Finds a change sensor's incidents, which are the problems that need a person, and sends alerts about them.

``incidents.py`` works out the incidents from the cursor, ``announcing.py`` queues the alerts in the cursor, and
``sending.py`` calls the sensor's ``on_alert``. An incident gets an alert when it starts, further alerts if keys join
it, and an alert when it has recovered. ``runtime/poll/alerter.py`` runs these steps in each poll.
"""
