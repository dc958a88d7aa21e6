"""Writes report.html: one file that works offline and holds only aggregates.

stage.py fills the template data/report.html. The topics are drawn in the browser, by the scripts in
data/, from JSON that is embedded in the page. content.py describes that JSON.
"""
