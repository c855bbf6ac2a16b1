"""The framework under every widget: the base class, pictures, pages and the browser's scripts."""

from course_lib.widgets.base.pictures import Picture
from course_lib.widgets.base.widget import NotebookFigure, Trace, TraceWidget, bundle, setting
