cmake_minimum_required(VERSION 3.24)
project(volterra LANGUAGES NONE)
