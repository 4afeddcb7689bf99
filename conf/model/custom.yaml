# Your own subclass of Method. Any other model.KEY=VALUE goes to its constructor.
name: custom
source: null # FILE.py:Class or package.module:Class
